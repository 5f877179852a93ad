"""Writes modules, functions and the IR as text."""

from collections.abc import Callable, Collection, Container
from typing import TypeVar

from nodegen_runtime import (
    Activation,
    AllocActivationInst,
    Body,
    Buffer,
    ConstantNode,
    DeallocActivationInst,
    Function,
    Instruction,
    IRFunction,
    ModelError,
    Module,
    Node,
    OpSet,
    PlaceholderNode,
    TensorType,
    TensorViewInst,
    Value,
    View,
    WeightVar,
    origins,
)
from nodegen_runtime.ir.function import interface_of
from nodegen_runtime.names import Names
from nodegen_toolkit.text.constants import elements_text
from nodegen_toolkit.text.literals import member_text, name_text, size_text, string_text
from nodegen_toolkit.text.ops import named_ops
from nodegen_toolkit.text.size_reader import WrittenType
from nodegen_toolkit.text.size_writer import SizeWriter, dim_options, require_saved_first
from nodegen_toolkit.text.tokens import MAX_CHARACTERS, VERSION

T = TypeVar("T", Value, Buffer)


def dumps(subject: Module | Function | IRFunction, *, whole: bool = True) -> str:
    """Write a module, a function or an IR function in the text form, which `loads` reads back.

    A function comes with the constants and placeholders that it uses. It raises `ModelError` for
    anything that could not be read back.

    With `whole=False` the text is only for people, as `str` gives it. It then leaves out the
    elements of constants that have more than 64, and shows all else without raising.
    """
    blocks = _Blocks(whole)
    if isinstance(subject, IRFunction):
        parts = [_IRPrinter(subject, blocks).lines()]
    elif isinstance(subject, Function):
        used = set(subject.storage())
        parts = _graph_parts(
            [node for node in _storage(subject.module) if node in used], [subject], blocks
        )
    elif isinstance(subject, Module):
        parts = _graph_parts(_storage(subject), subject.functions.values(), blocks)
    else:
        raise ModelError(
            f"dumps takes a Module, a Function or an IRFunction, found {type(subject).__name__}"
        )
    lines = [f"nodegen {VERSION}"]
    for part in filter(None, [*blocks.parts, *parts]):
        lines += ["", *part]
    if whole and sum(map(len, lines)) + len(lines) > MAX_CHARACTERS:
        raise ModelError(f"the text would be past the limit of {MAX_CHARACTERS:,} characters")
    return "\n".join([*lines, ""])


class _Blocks:
    """Prints the module of each function that is a member: once, and after those that it calls."""

    def __init__(self, whole: bool) -> None:
        self.whole = whole
        self.parts: list[list[str]] = []
        self._labels: dict[Function, str] = {}
        self._names = Names()

    def reference(self, body: Body, sizes: SizeWriter) -> str:
        function = body.function
        if function not in self._labels:
            parts = _graph_parts(_storage(function.module), [function], self)
            label = self._labels[function] = name_text(self._names.unique(function.name))
            lines = [f"  {line}" for part in parts for line in part]
            self.parts.append([f"module {label} {{", *lines, "}"])
        outer = {name: sizes.size(size) for name, size in body.outer_sizes.items()}
        given = [f"{name}={size_text(text)}" for name, text in outer.items() if text != name]
        return f"@{self._labels[function]}" + (f"({', '.join(given)})" if given else "")


class _Calls:
    """Prints what functions and the IR have in common."""

    def __init__(self, subject: Function | IRFunction, blocks: _Blocks, sizes: SizeWriter) -> None:
        self._subject, self._blocks, self._sizes = subject, blocks, sizes
        self._whole = blocks.whole
        opsets = [opset for opset in subject.opsets.values() if isinstance(opset, OpSet)]
        is_ir = isinstance(subject, IRFunction)
        self._ops = {each.cls: each for each in reversed(named_ops(opsets, of_ir=is_ir))}
        keyword = "ir" if is_ir else "function"
        self._heading = f"{keyword} {name_text(subject.name)} uses({', '.join(subject.opsets)}) {{"

    def enclosed(self, lines: list[str]) -> list[str]:
        """The whole function. Guards come last, where all sizes that they may name are known."""
        guards = [f"assume {string_text(self._sizes.guard(each))}" for each in self._subject.guards]
        inside = [*_dim_lines(self._sizes), *lines, *guards]
        return [self._heading, *(f"  {line}" for line in inside), "}"]

    def call(self, op: Node | Instruction, arguments: list[str], label: str) -> str:
        """The text of a call, without trailing absent arguments and members at their defaults."""
        named = self._ops.get(type(op))
        if named is None and self._whole:
            raise ModelError(f"cannot write {op.kind} %{op.name}: it is in no attached op set")
        while arguments and arguments[-1] in ("none", "[]"):
            arguments.pop()
        defaults = named.opset.member_defaults(named.cls) if named and op.members else {}
        for name, value in op.members.items():
            try:
                text = self._member(value)
            except ModelError as error:
                raise ModelError(f"{op.kind} %{op.name}: {error}") from None
            if name not in defaults or text != member_text(defaults[name], whole=False):
                arguments.append(f"{name}={text}")
        if label != op.name:
            arguments.append(f"name={string_text(op.name)}")
        return f"%{name_text(label)} = {named.name if named else op.kind}({', '.join(arguments)})"

    def _member(self, value: object) -> str:
        if isinstance(value, Body):
            return self._blocks.reference(value, self._sizes)
        return member_text(value, whole=self._whole, sizes=self._sizes)


def _dim_lines(sizes: SizeWriter) -> list[str]:
    return [
        f"dim {name}({', '.join(f'{key}={number}' for key, number in dim_options(dim).items())})"
        for name, dim in sizes.dims.items()
    ]


def _entry(entry: T | tuple[T, ...] | None, show: Callable[[T], str]) -> str:
    """What one input or operand field holds."""
    if isinstance(entry, tuple):
        return f"[{', '.join(map(show, entry))}]"
    return "none" if entry is None else show(entry)


def _origin(op: Node | Instruction) -> str:
    names = origins(op)
    return "" if names == (op.name,) else f" from {', '.join(map(name_text, names))}"


def _declaration(label: str, keyword: str, name: str, rest: str) -> str:
    renamed = "" if label == name else f" name={string_text(name)}"
    return f"%{name_text(label)} = {keyword}{renamed} {rest}"


def _storage(module: Module) -> list[PlaceholderNode | ConstantNode]:
    return [*module.placeholders.values(), *module.constants.values()]


def _graph_parts(
    storage: list[PlaceholderNode | ConstantNode], functions: Collection[Function], blocks: _Blocks
) -> list[list[str]]:
    whole = blocks.whole
    if whole:
        require_saved_first(storage, functions)
    names, sizes = Names(), SizeWriter(whole=whole)
    labels: dict[Node, str] = {}
    lines = []
    for node in storage:
        label = labels[node] = names.unique(node.name)
        if isinstance(node, ConstantNode):
            rest = f"{elements_text(node.payload, whole=whole)} : {node.type}"
            lines.append(_declaration(label, "constant", node.name, rest))
        else:
            type = WrittenType(node.type.dtype, sizes.placeholder_shape(node.type))
            rest = f"trainable : {type}" if node.trainable else f": {type}"
            lines.append(_declaration(label, "placeholder", node.name, rest))
    taken = set(labels.values())
    parts = [_function_lines(each, labels, taken, blocks, sizes.inner()) for each in functions]
    return [[*_dim_lines(sizes), *lines], *parts]


def _function_lines(
    function: Function, labels: dict[Node, str], taken: set[str], blocks: _Blocks, sizes: SizeWriter
) -> list[str]:
    """A function's lines. `labels` has the storage's, which are `taken`, and gains the nodes'."""
    calls, names = _Calls(function, blocks, sizes), Names()

    def show(value: Value) -> str:
        label = name_text(labels.get(value.node, value.node.name))
        return f"%{label}" if len(value.node.results) == 1 else f"%{label}:{value.index}"

    lines = []
    for node in function.verify() if blocks.whole else function.ordered():
        label = names.unique(node.name)
        while label in taken:
            label = names.unique(node.name)
        labels[node] = label
        line = calls.call(node, [_entry(entry, show) for entry in node.grouped_inputs], label)
        if node.results:
            types = [WrittenType(v.dtype, sizes.result_shape(v.type)) for v in node.results]
            line += f" : {', '.join(map(str, types))}"
        if node.predicate is not None:
            line += f" if {show(node.predicate)}"
        lines.append(line + _origin(node))
    return calls.enclosed(lines)


class _IRPrinter:
    def __init__(self, ir: IRFunction, blocks: _Blocks) -> None:
        self._ir, self._whole = ir, blocks.whole
        self._sizes = SizeWriter(whole=blocks.whole)
        self._calls, self._names = _Calls(ir, blocks, self._sizes), Names()
        self._labels: dict[Buffer, str] = {}

    def lines(self) -> list[str]:
        ir = self._ir
        if self._whole:
            ir.verify()
        inputs, outputs, accepted = interface_of(ir)
        weights = [self._weight(weight, accepted) for weight in ir.weights]
        body = [self._instruction(inst) for inst in ir]
        shown = {weight.placeholder: self._show(weight) for weight in ir.placeholders}
        unused = [
            _declaration(self._names.legal(name), "unused", name, f": {self._type(type)}")
            for name, type in accepted.items()
            if name not in shown
        ]
        ports = [
            f"{keyword}({', '.join(shown[name] for name in names)})"
            for keyword, names in (("inputs", inputs), ("outputs", outputs))
        ]
        return self._calls.enclosed([*weights, *unused, *ports, *body])

    def _type(self, type: TensorType) -> WrittenType:
        try:
            return WrittenType(type.dtype, self._sizes.shape(type))
        except ModelError as error:
            raise ModelError(f"cannot write the type {type} in IR: {error}") from None

    def _label(self, buffer: Buffer) -> str:
        if buffer not in self._labels:
            if self._whole and type(buffer) not in (WeightVar, Activation, View):
                raise ModelError(
                    f"cannot write {buffer!r}: a {type(buffer).__name__} has no text form"
                )
            self._labels[buffer] = self._names.legal(buffer.name)
        return self._labels[buffer]

    def _show(self, buffer: Buffer) -> str:
        return f"%{self._label(buffer)}"

    def _weight(self, weight: WeightVar, accepted: Container[str]) -> str:
        label = self._label(weight)
        if weight.payload is None:
            keyword = "placeholder" if weight.placeholder in accepted else "state"
            return _declaration(label, keyword, weight.placeholder, f": {self._type(weight.type)}")
        elements = elements_text(weight.payload, whole=self._whole)
        return f"%{label} = constant {elements} : {weight.type}"

    def _instruction(self, inst: Instruction) -> str:
        if isinstance(inst, AllocActivationInst):
            where = f" in {inst.buffer.memory}" if inst.buffer.memory else ""
            return f"{self._show(inst.buffer)} = alloc{where} : {self._type(inst.buffer.type)}"
        if isinstance(inst, DeallocActivationInst):
            return f"dealloc {self._show(inst.buffer)}"
        if isinstance(inst, TensorViewInst):
            view = inst.buffer
            place = f"{self._show(view.base)} at {size_text(self._sizes.size(view.offset))}"
            return f"{self._show(view)} = view {place} : {self._type(view.type)}"
        arguments = []
        for field in inst.operand_fields:
            text = _entry(field.read(inst), self._show)
            is_marked = field.kind != "in" and text not in ("none", "[]")
            arguments.append(f"{field.kind} {text}" if is_marked else text)
        line = self._calls.call(inst, arguments, inst.name)
        if inst.predicate is not None:
            line += f" if {self._show(inst.predicate)}"
        return line + _origin(inst)
