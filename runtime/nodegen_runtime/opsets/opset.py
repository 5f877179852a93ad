"""What a generated package tells the runtime about its ops."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from typing import Any, NamedTuple

from nodegen_runtime.errors import NodegenError
from nodegen_runtime.forking import cached_property
from nodegen_runtime.graph.gradient import GradNode
from nodegen_runtime.graph.module import Function
from nodegen_runtime.graph.node import Node
from nodegen_runtime.graph.storage import ConstantNode, PlaceholderNode, SaveNode
from nodegen_runtime.ir.function import IRFunction
from nodegen_runtime.ir.instruction import Instruction
from nodegen_runtime.ir.memory import Memory
from nodegen_runtime.pickling import restore

INTERFACE_VERSION = 4
"""The version of `opdef` that generated packages must have been generated for."""


class Case(NamedTuple):
    """An IRGen case, which turns the nodes of one class into instructions."""

    node: type[Node]
    """The node class."""
    emit: Callable[[Any, Any, Any], object]
    """Called as `emit(irgen, builder, node)`. It may return the main instruction."""
    backend: str | None = None
    """The one backend that uses the case, or None for all."""
    refusal: Callable[[Any], str | None] | None = None
    """Called with a node. It returns a condition that the node fails, or None to take it."""
    is_on_device: bool = False
    """Whether its instruction has a memory, a unit or an encoding of a device."""
    instruction: type[Instruction] | None = None
    """The instruction that it emits, if that may be used only as the node allows."""
    operands: Mapping[str, str] = {}
    """The instruction's name for each field of the node that it calls otherwise."""


class Rule(NamedTuple):
    """A rule of the optimizer, as a spec's `rewrites` declares it."""

    name: str
    """The name that `skip` and the statistics use."""
    roots: tuple[type[Node] | str, ...]
    """The node classes that it is tried on, or names of traits such as `is_data_parallel`."""
    apply: Callable[[Any, Any], Any]
    """Called as `apply(builder, node)`. It returns the node's replacement, or None."""
    stage: str = "simplify"
    """The name of the stage in which it runs."""
    priority: int = 0
    """Rules with a higher priority are tried first."""
    backend: str | None = None
    """The one backend that uses the rule, or None for all."""
    keeps: tuple[tuple[type[Node], type[Node]], ...] = ()
    """Pairs of an op and its user, in which the op is not constant-folded, so that it matches."""
    needs: tuple[type[Node], ...] = ()
    """The other ops of its pattern. The rule is not tried on a function that lacks one."""


class Stage(NamedTuple):
    """A stage of rules, as a spec's `stages` declares it. It has either `before` or `after`."""

    name: str
    """The name that its rules give as their `stage`."""
    before: str = ""
    """The stage that it runs just before."""
    after: str = ""
    """The stage that it runs just after."""
    alone: bool = False
    """Whether it runs without the rules of `simplify`."""
    required: bool = False
    """Whether it also runs with `optimize=False`."""
    backend: str | None = None
    """The one backend that has the stage, or None for all."""


class BackendKernel(NamedTuple):
    """The kernel that runs an instruction on one backend, as a spec's `kernels` gives it."""

    instruction: type[Instruction]
    """The instruction class."""
    backend: str
    """The name of the backend."""
    path: str
    """The kernel's dotted name. It is imported when that backend asks for it."""


class Family(NamedTuple):
    """What one spec file defines: its classes, its IRGen cases and its backends' kernels."""

    nodes: Sequence[type[Node]] = ()
    instructions: Sequence[type[Instruction]] = ()
    values: Sequence[type] = ()
    cases: Sequence[Case] = ()
    kernels: Sequence[BackendKernel] = ()


class AtenEntry(NamedTuple):
    """What some `operators` of PyTorch mean, as an entry of a spec's `aten` says.

    `build` takes a builder, the type of the first result, and the arguments that are named in
    `tensors` and in `others`. It gives the results, or None if it does not apply.
    """

    operators: Sequence[str]
    tensors: Sequence[str]
    others: Sequence[str]
    build: Callable[..., Any]


class OpSet:
    """All that one generated package defines. The package exports it as `OPSET`."""

    builder: type[Any]
    """The package's GraphBuilder class."""
    ir_builder: type[Any]
    """The package's IRBuilder class."""

    def __init__(
        self,
        name: str,
        extends: Sequence[OpSet],
        families: Sequence[Family],
        load_rules: Callable[[], Sequence[Rule]],
        backends: Mapping[str, str],
        stages: Sequence[Stage] = (),
        conversion: type[Node] | None = None,
        memories: Sequence[Memory] = (),
    ) -> None:
        self.name = name
        """The name of the package."""
        self.nodes = {cls.kind: cls for family in families for cls in family.nodes}
        """The package's own node classes by kind."""
        self.instructions = {cls.kind: cls for family in families for cls in family.instructions}
        """The package's own instruction classes by kind."""
        self.values = {cls.__name__: cls for family in families for cls in family.values}
        """The package's buffer classes by name."""
        self.cases = [case for family in families for case in family.cases]
        self.kernels = [kernel for family in families for kernel in family.kernels]
        self.stages, self.memories = stages, memories
        self._defaults: dict[type, Mapping[str, Any]] = {}
        self._load_rules = load_rules
        self.backends = backends
        inherited = {other: None for parent in extends for other in parent.lineage}
        self.lineage: tuple[OpSet, ...] = (*inherited, self)
        """The op sets that this one extends, directly or not, and then itself."""
        inherited_conversion = next(filter(None, (each.conversion for each in extends)), None)
        self.conversion: type[Node] | None = inherited_conversion or conversion
        """The op that converts its input to its `dtype` member, if the lineage has one."""
        for cls in self.nodes.values():
            # The core's own nodes belong to no op set, though a spec may list them.
            if cls not in (ConstantNode, PlaceholderNode, SaveNode):
                cls.opset = self

    @cached_property
    def rules(self) -> Sequence[Rule]:
        """The package's own rules. They are imported on first use, to keep start-up short."""
        return self._load_rules()

    def member_defaults(self, cls: type[Node] | type[Instruction]) -> Mapping[str, Any]:
        """The default of each member that has one, for one of the package's own classes.

        They are those of its builder method, in the form that `members` holds.
        """
        if cls not in self._defaults:
            method = self._method_of(cls)
            parameters = inspect.signature(method).parameters.values() if method else ()
            given = {p.name: p.default for p in parameters if p.default is not p.empty}
            fields = [field for field in cls.member_fields if field.name in given]
            self._defaults[cls] = {f.name: f.type.convert(given[f.name]) for f in fields}
        return self._defaults[cls]

    def _method_of(self, cls: type[Node] | type[Instruction]) -> Callable[..., Any] | None:
        if issubclass(cls, Instruction):
            return getattr(self.ir_builder, f"create_{cls.default_name}", None)
        forward = cls.forward_class if issubclass(cls, GradNode) else cls
        return getattr(self.builder, forward.default_name, None)

    def __reduce__(self) -> tuple[Any, ...]:
        return restore, ("op set", self.name)

    def __repr__(self) -> str:
        return f"<op set {self.name}>"


def opsets_of(subject: Function | IRFunction) -> list[OpSet]:
    """The op sets that are attached to a function or to IR, each after those that it extends."""
    return [opset for opset in subject.opsets.values() if isinstance(opset, OpSet)]


def import_name(path: str) -> Any:
    """What a dotted name in a spec stands for."""
    module, _, name = path.rpartition(".")
    return getattr(import_module(module), name)


def opset_named(package: str) -> OpSet:
    """The op set of a generated package, which is imported."""
    opset: OpSet = import_module(package).OPSET
    return opset


def require_interface(package: str, version: int) -> None:
    """Raise NodegenError if `package` was generated for another `version` of the runtime."""
    if version != INTERFACE_VERSION:
        raise NodegenError(
            f"{package} was generated for runtime interface {version}, but this runtime has "
            f"{INTERFACE_VERSION}; regenerate it with `nodegen generate`"
        )
