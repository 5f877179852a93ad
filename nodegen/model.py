"""The typed, frozen model of an op set. Builders make it and templates print it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from nodegen.diagnostics import Location
from nodegen.encoding_model import EncodingDef, FormatDef
from nodegen.formula.expr import Expr, Form, Sort
from nodegen.formula.vocabulary import LIMITS
from nodegen.machine_model import DeviceDef, MeaningDef, MemoryDef, PinDef, RegisterDef, UnitDef
from nodegen.spec.files import SpecFile
from nodegen.spec.schema import DTYPES, WIDE
from nodegen.spec.tree import Table

STANDARD = "nodegen_ops"
"""The package of the standard ops."""


@dataclass(frozen=True)
class PyRef:
    """The dotted name of something in Python, which is written by hand unless `is_generated`."""

    path: str
    at: Location
    is_generated: bool = False


@dataclass(frozen=True)
class Formula:
    """An expression and the text that it came from."""

    text: str
    expr: Expr
    at: Location


@dataclass(frozen=True, kw_only=True, eq=False)
class Field:
    """An input, a result, an operand or a member of an entry."""

    name: str
    at: Location
    doc: str = ""
    variadic: bool = False
    optional: bool = False

    @property
    def sort(self) -> Sort:
        return Sort.TENSORS if self.variadic else Sort.TENSOR

    @property
    def words(self) -> tuple[str, ...]:
        """The words that its value may be, if it is an enum or an element type."""
        return ()


@dataclass(frozen=True, kw_only=True, eq=False)
class MemberDef(Field):
    """A constant parameter. An `implicit` one holds the type of a `caller` result.

    `default` is plain data, or None if there is none. The data of a tensor type is (dtype, shape).
    """

    type: str
    cases: tuple[str, ...] = ()
    custom: PyRef | None = None
    default: Any = None
    setter: bool = False
    implicit: bool = False

    @property
    def sort(self) -> Sort:
        return Sort.PLAIN

    @property
    def words(self) -> tuple[str, ...]:
        return DTYPES if self.type == "dtype" else self.cases


@dataclass(frozen=True, kw_only=True, eq=False)
class Default(Expr):
    """The default of a member."""

    member: MemberDef


@dataclass(frozen=True, kw_only=True, eq=False)
class InputDef(Field):
    """An input of a node, with its signature taken apart.

    Each of `dims` is an int, a name or a `*name`; `_` stands for one that binds nothing.
    """

    signature: str = ""
    dtype: str = ""
    dims: tuple[str | int, ...] = ()
    overwritten: bool = False
    domain: tuple[float, float] | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class ResultDef(Field):
    """A result of a node. The kernel can do without one that is `droppable`.

    `type` is a formula, or None where an `infer` function or the forward node gives the type.
    """

    signature: str = ""
    dtype: str = ""
    type: Expr | None = None
    droppable: bool = False
    gradient_of: str = ""


@dataclass(frozen=True)
class RandomTensor:
    """An example's tensor of which only the shape, and perhaps the dtype, is given."""

    shape: tuple[int, ...]
    dtype: str | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class Example:
    """An entry of `examples`.

    Tensors are nested lists or RandomTensors, and a variadic field has a list of those.
    """

    at: Location
    given: Mapping[str, Any]
    expect: Mapping[str, Any]
    types: Mapping[str, str]


@dataclass(frozen=True, kw_only=True, eq=False)
class OnnxMapping:
    """An entry of a node's `onnx` list."""

    at: Location
    op: str
    domain: str
    since: int | None
    until: int | None
    attributes: Mapping[str, str]
    members: Mapping[str, Any]


@dataclass(frozen=True)
class Derivative:
    """An op's `compute`, and the gradient formula of each input if those can stand in for it."""

    compute: Expr
    slopes: Mapping[str, Expr] | None


@dataclass(frozen=True)
class Contribution:
    """What a derived gradient adds to the gradient of `input`, if the tests in `when` hold.

    For an `element`, it is added at `indices`, `within` some loops and conditions.
    """

    input: str
    indices: tuple[Expr, ...]
    value: Expr
    within: tuple[Expr, ...] = ()
    when: tuple[Expr, ...] = ()

    @property
    def exprs(self) -> tuple[Expr, Expr, Expr, Expr]:
        lists = (Expr(Form.LIST, "", each) for each in (self.indices, self.within, self.when))
        return self.value, next(lists), next(lists), next(lists)

    def with_exprs(self, exprs: Sequence[Expr]) -> Contribution:
        value, indices, within, when = exprs
        return Contribution(self.input, indices.args, value, within.args, when.args)


@dataclass(frozen=True, kw_only=True, eq=False)
class Kind:
    """What nodes and instructions have in common."""

    name: str
    at: Location
    package: str
    family: str
    method: str
    doc: str = ""
    members: tuple[MemberDef, ...] = ()
    fused_activation: bool = False
    generates_activation: bool = False
    data_parallel: bool = False
    side_effects: bool = False
    backend: str | None = None
    methods: Mapping[str, PyRef] = field(default_factory=dict)
    handwritten: PyRef | None = None

    @property
    def function_members(self) -> tuple[MemberDef, ...]:
        """Those that its kernel and type rules take: all but those of a generated activation."""
        return self.members[:-2] if self.generates_activation else self.members


@dataclass(frozen=True, kw_only=True, eq=False)
class NodeDef(Kind):
    """An op of the graph.

    `lower` and `element` have a formula for each result. `domains` has the members' domains, and
    those of inputs that are formulas.

    A gradient node names its op in `forward`. It `ignores_activation` if its formulas are those of
    the op without a fused activation. One that `is_derived` from a `compute` lowers to its
    `contributions`. With `has_activation_table`, the activation of `fused_activation: true` can
    follow any instruction that lacks it.
    """

    types: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    inputs: tuple[InputDef, ...] = ()
    results: tuple[ResultDef, ...] = ()
    broadcast: bool = False
    commutative: bool = False
    exact: bool = False
    moved_inputs: tuple[str, ...] = ()
    unique: bool = False
    fold: bool = True
    serialize: bool = True
    surrogate_gradient: bool = False
    has_compute: bool = False
    lets: Mapping[str, str] = field(default_factory=dict)
    requires: tuple[Formula, ...] = ()
    infer: PyRef | None = None
    verify: PyRef | None = None
    compute: Formula | None = None
    element: tuple[Formula, ...] = ()
    lower: tuple[Formula, ...] | PyRef | None = None
    is_derived: bool = False
    contributions: tuple[Contribution, ...] | None = None
    domains: Mapping[str, tuple[Expr, Expr]] = field(default_factory=dict)
    forward: str | None = None
    ignores_activation: bool = False
    has_activation_table: bool = False
    examples: tuple[Example, ...] = ()
    onnx: tuple[OnnxMapping, ...] = ()

    @property
    def lowers_to_limits(self) -> bool:
        """Whether its lowering asks for the limits of a dtype, which float32 would change."""
        formulas = self.lower if isinstance(self.lower, tuple) else ()
        parts = (part for formula in formulas for part in formula.expr.walk())
        return any(part.form is Form.BUILTIN and part.name in LIMITS for part in parts)

    def dtypes(self, name: str) -> tuple[str, ...]:
        """The element types that a signature's first word allows."""
        return WIDE if name == "_" else self.types.get(name, (name,))


@dataclass(frozen=True, kw_only=True, eq=False)
class OpCall(Expr):
    """A call of an op in a formula. `keywords` has the parameter that each argument is for."""

    op: NodeDef


def op_call(op: NodeDef, arguments: Mapping[str, Expr]) -> OpCall:
    sort = op.results[0].sort if len(op.results) == 1 else Sort.RESULTS
    return OpCall(Form.OP, op.method, tuple(arguments.values()), sort, tuple(arguments), op=op)


@dataclass(frozen=True, kw_only=True, eq=False)
class OperandDef(Field):
    """An operand of an instruction.

    In a gradient instruction, `gradient_of` names the forward operand that this is the gradient of.
    Among `memories`, None is the host's, and generated code allocates in the first.
    """

    kind: str
    nbytes: Expr | None = None
    gradient_of: str = ""
    memories: tuple[str | None, ...] = (None,)


@dataclass(frozen=True)
class Check:
    """A `same_*` or `element_type` check of operands, a `type_check` or a `hook`."""

    kind: str
    operands: tuple[str, ...] = ()
    formula: Formula | None = None
    hook: PyRef | None = None
    dtypes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Timing:
    """Which unit runs an instruction and for how long. `lets` has the names that `cycles` uses."""

    unit: str
    cycles: Formula
    lets: Mapping[str, str]


@dataclass(frozen=True, kw_only=True, eq=False)
class InstrDef(Kind):
    """An instruction of the IR.

    In `compute`, `element` and `contributions`, calls of ops have been written out as primitives.
    One with a `meaning` is described by its fields, and has no kernel.
    """

    operands: tuple[OperandDef, ...] = ()
    in_place: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    checks: tuple[Check, ...] = ()
    backend_checks: tuple[Check, ...] = ()
    type: Expr | None = None
    kernel: PyRef | None = None
    compute: Expr | None = None
    element: tuple[Expr, ...] = ()
    contributions: tuple[Contribution, ...] | None = None
    copies: PyRef | None = None
    no_op: bool = False
    timing: Timing | None = None
    encoding: EncodingDef | None = None
    is_transfer: bool = False
    meaning: MeaningDef | None = None

    @property
    def unit(self) -> str | None:
        return self.meaning.unit if self.meaning else self.timing.unit if self.timing else None

    @property
    def outputs(self) -> list[OperandDef]:
        return [each for each in self.operands if each.kind in ("out", "inout")]

    @property
    def has_loops(self) -> bool:
        return bool(self.element) or self.contributions is not None


@dataclass(frozen=True)
class Binding:
    """Where an IRGen case gets one operand from. `field` and `source` are the node's."""

    operand: OperandDef
    how: Literal["buffer", "target", "allocate", "updated", "temporary", "forward"]
    field: str = ""
    source: str = ""
    type: Expr | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class CaseDef:
    """An IRGen case: a function written by hand, or an instruction and its bindings.

    It takes only the nodes that meet its `conditions`.
    """

    node: NodeDef
    family: str
    at: Location
    backend: str | None = None
    function: PyRef | None = None
    instr: InstrDef | None = None
    bindings: tuple[Binding, ...] = ()
    forward: InstrDef | None = None
    conditions: tuple[Formula, ...] = ()

    @property
    def is_on_device(self) -> bool:
        if self.instr is None:
            return False
        uses_memory = any(each.memories[0] for each in self.instr.operands)
        return uses_memory or bool(self.instr.timing or self.instr.encoding)

    @property
    def binds_instruction(self) -> bool:
        """Whether the instruction is held to the node's rules. A device may use one on tiles."""
        is_own = self.instr is not None and self.instr.package == self.node.package
        return is_own and not self.is_on_device

    @property
    def renamed_operands(self) -> dict[str, str]:
        """The operand for each of the node's inputs and gradients that has another name."""
        inputs = {each.name for each in self.node.inputs}
        inputs |= {each.name for each in self.node.results if each.gradient_of}
        names = {each.source or each.field: each.operand.name for each in self.bindings}
        return {name: each for name, each in names.items() if name in inputs and each != name}

    @property
    def drops_activation(self) -> bool:
        """Whether the node has a fused activation that its instruction has no members for."""
        is_lacking = self.instr is not None and not self.instr.fused_activation
        return is_lacking and self.node.fused_activation and not self.node.forward

    @property
    def then_activate(self) -> bool:
        """Whether the activation's own instruction follows what the case emits."""
        if self.node.generates_activation:
            return self.function is not None or self.drops_activation
        return self.drops_activation and self.node.has_activation_table


@dataclass(frozen=True)
class KernelDef:
    """An instruction's kernel on one backend."""

    instr: InstrDef
    backend: str
    function: PyRef
    family: str


@dataclass(frozen=True, kw_only=True)
class StageDef:
    """A stage of rules that a spec declares. One of `before` and `after` names another stage."""

    name: str
    before: str
    after: str
    alone: bool
    required: bool
    backend: str | None


@dataclass(frozen=True)
class Test:
    """A step of a matcher that gives up unless a condition holds."""

    condition: Expr


@dataclass(frozen=True)
class MadeBy:
    """A step that names the node behind a value, and gives up unless it is of one op."""

    name: str
    value: Expr
    op: NodeDef


@dataclass(frozen=True)
class EitherOrder:
    """A step that names the inputs of a commutative op, first one way round and then the other."""

    names: tuple[str, str]
    values: tuple[Expr, Expr]


MatchStep: TypeAlias = Test | MadeBy | EitherOrder


@dataclass(frozen=True, kw_only=True, eq=False)
class RuleDef:
    """A rewrite rule.

    For each name in the pattern, `variables` has the input or member that it stands for, and
    `places` a formula for its value. `keeps` has the inner ops that have a `constant(...)` below
    them, each with the op above it. `tested_on` is the pattern that tests draw from, if any.
    """

    name: str
    at: Location
    family: str
    function_name: str
    doc: str
    roots: tuple[NodeDef | str, ...]
    match: Formula | None
    variables: Mapping[str, Field]
    places: Mapping[str, Expr]
    steps: tuple[MatchStep, ...]
    keeps: tuple[tuple[NodeDef, NodeDef], ...]
    looks_for: tuple[NodeDef, ...]
    tested_on: Expr | None
    when: tuple[Formula, ...]
    replace: tuple[Formula, ...] | PyRef
    stage: str
    priority: int
    backend: str | None
    examples: tuple[Example, ...]

    @property
    def needs(self) -> list[NodeDef]:
        """The ops of the pattern below its root."""
        return list({step.op: None for step in self.steps if isinstance(step, MadeBy)})

    def reads(self, variable: str) -> bool:
        """Whether anything looks at a variable once the pattern has bound it."""
        if isinstance(self.replace, PyRef):
            return True
        exprs = [formula.expr for formula in (*self.when, *self.replace)]
        return any(e.form is Form.VARIABLE and e.name == variable for x in exprs for e in x.walk())


@dataclass(frozen=True, kw_only=True, eq=False)
class AtenDef:
    """The `meaning` of some `operators` of PyTorch, `when` a condition holds.

    `parameters` has the sort of each argument that it names.
    """

    operators: tuple[str, ...]
    function_name: str
    parameters: Mapping[str, Sort]
    when: Formula | None
    meaning: Formula | PyRef


@dataclass(frozen=True)
class Namespace:
    """What an op set's formulas and entries can name: its own, over what it inherits."""

    ops: dict[str, NodeDef] = field(default_factory=dict)
    nodes: dict[str, NodeDef] = field(default_factory=dict)
    gradients: dict[str, NodeDef] = field(default_factory=dict)
    """The nodes that `gradient` keys yield, as `<method>_grad`."""
    instrs: dict[str, InstrDef] = field(default_factory=dict)
    kernel_cases: dict[InstrDef, CaseDef] = field(default_factory=dict)
    """The case of each instruction that has no general kernel, for backends that give it one."""
    backends: dict[str, PyRef] = field(default_factory=dict)
    activations: dict[str, NodeDef] = field(default_factory=dict)
    stages: dict[str, StageDef] = field(default_factory=dict)
    memories: dict[str, MemoryDef] = field(default_factory=dict)
    units: dict[str, UnitDef] = field(default_factory=dict)
    params: dict[str, float] = field(default_factory=dict)
    registers: dict[str, RegisterDef] = field(default_factory=dict)
    pins: dict[str, PinDef] = field(default_factory=dict)
    devices: dict[str, DeviceDef] = field(default_factory=dict)
    """By name. There is at most one."""
    formats: dict[str, FormatDef] = field(default_factory=dict)
    format_entries: dict[str, Table] = field(default_factory=dict)
    functions: dict[str, PyRef] = field(default_factory=dict)
    builder_methods: dict[str, PyRef] = field(default_factory=dict)
    bases: dict[str, Table] = field(default_factory=dict)
    instr_bases: dict[str, Table] = field(default_factory=dict)
    computes: dict[tuple[str, str], Expr] = field(default_factory=dict)
    derivatives: dict[tuple[str, str], Derivative] = field(default_factory=dict)
    """By package and op. A primitive's is under the empty package."""
    broken: set[str] = field(default_factory=set)
    """Names whose entries had errors. Using one is no further error."""

    @property
    def device(self) -> DeviceDef | None:
        return next(iter(self.devices.values()), None)

    @property
    def has_standard_ops(self) -> bool:
        return "unbroadcast" in self.builder_methods


@dataclass(frozen=True, kw_only=True, eq=False)
class OpSetDef:
    """A whole op set: its own definitions, and the namespaces before and after adding them.

    `settings` has the text of each param that was set on the command line.
    """

    name: str
    extends: tuple[OpSetDef, ...]
    files: tuple[SpecFile, ...]
    settings: Mapping[str, str]
    nodes: tuple[NodeDef, ...]
    instrs: tuple[InstrDef, ...]
    cases: tuple[CaseDef, ...]
    kernels: tuple[KernelDef, ...]
    stages: tuple[StageDef, ...]
    memories: tuple[MemoryDef, ...]
    rules: tuple[RuleDef, ...]
    aten: tuple[AtenDef, ...]
    values: tuple[tuple[str, PyRef], ...]
    functions: Mapping[str, PyRef]
    builder_methods: Mapping[str, PyRef]
    backends: Mapping[str, PyRef]
    inherited: Namespace
    namespace: Namespace

    @property
    def conversion(self) -> NodeDef | None:
        """Its own op that only casts to a member, with which lowerings are built in float32."""
        casts = [n for n in self.nodes if n.compute and n.compute.text == "cast(input, dtype)"]
        return next((node for node in casts if len((*node.inputs, *node.members)) == 2), None)
