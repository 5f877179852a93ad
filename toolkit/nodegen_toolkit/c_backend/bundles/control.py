"""The C of the instructions that call functions: If, Loop and Scan."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from nodegen_ops import IfInst, LoopInst, ScanInst
from nodegen_runtime import Body, Buffer, Dim, TensorType, origins
from nodegen_runtime.graph.copying import dims_of
from nodegen_runtime.sizes.holders import same
from nodegen_runtime.sizes.size import example_of
from nodegen_runtime.tensor import DType, as_dtype
from nodegen_toolkit.c_backend.bundles.bounds import (
    NoSizesError,
    least,
    most,
    narrowed,
    unbounded_in,
)
from nodegen_toolkit.c_backend.bundles.statements import Statements
from nodegen_toolkit.c_backend.bundles.text import has_formula, size_text

_INNER = "inner[DIM_{}]"
"""The sizes of the function that is called."""


class Callee(NamedTuple):
    """A function in C. It takes its parameters and then its results."""

    name: str
    results: list[TensorType]
    memory_bytes: int


Translate: TypeAlias = Callable[[Body, Mapping[str, Dim]], Callee]
"""Takes a Dim with the bounds of each size that the caller gives."""


class Extent(NamedTuple):
    """The size of an axis as C, and what is known of it beforehand.

    `is_variable` says that the text names a variable, which the steps of a loop set.
    """

    text: str
    low: int = 0
    high: int | None = None
    example: int | None = None
    is_variable: bool = False


class CArray(NamedTuple):
    """A tensor whose address and sizes are C expressions."""

    address: str
    dtype: DType
    shape: tuple[Extent, ...]

    @property
    def nbytes(self) -> str:
        return " * ".join([f"{self.dtype.itemsize}L", *(each.text for each in self.shape)])


def _extent(size: int) -> Extent:
    high = None if unbounded_in(size) else most(size)
    return Extent(size_text(size), least(size), high, example_of(size))


def _array_of(out: Statements, buffer: Buffer) -> CArray:
    return CArray(out.address(buffer), buffer.dtype, tuple(map(_extent, buffer.shape)))


class _Call:
    """One place from which a function is called. Its results lie in memory of their own."""

    def __init__(
        self, out: Statements, translate: Translate, body: Body, arguments: Sequence[CArray]
    ) -> None:
        self._out, self._body, self._arguments = out, body, arguments
        self._given = {name: _extent(size) for name, size in body.outer_sizes.items()}
        for type, argument in zip(body.parameters.values(), arguments, strict=True):
            for size, extent in zip(type.shape, argument.shape, strict=True):
                if isinstance(size, Dim):
                    self._given.setdefault(size.name, extent)
        dims = dims_of(body.function)
        sizes = {
            name: narrowed(dims[name], low, high, example)
            for name, (_, low, high, example, _) in self._given.items()
        }
        self._callee = translate(body, sizes)
        self._memory = out.reserve(self._callee.memory_bytes)
        self.results = [
            CArray(
                out.reserve(most(type.nbytes)),
                type.dtype,
                tuple(Extent(size_text(size, _INNER)) for size in type.shape),
            )
            for type in self._callee.results
        ]

    def write(self) -> None:
        out = self._out
        given = ", ".join(f"[DIM_{name}] = {extent.text}" for name, extent in self._given.items())
        out.line(f"long inner[DIMS] = {{{given or 0}}};")
        told = {_INNER.format(name): extent.text for name, extent in self._given.items()}
        for type, argument in zip(self._body.parameters.values(), self._arguments, strict=True):
            for size, extent in zip(type.shape, argument.shape, strict=True):
                wanted = size_text(size, _INNER) if has_formula(size) else extent.text
                if told.get(wanted, wanted) != extent.text:
                    out.require(f"{wanted} == {extent.text}")
        addresses = ", ".join(each.address for each in (*self._arguments, *self.results))
        out.line(f"char *operands[] = {{{addresses or 0}}};")
        out.line(f"TRY({self._callee.name}(run, {self._memory}, operands, inner));")


def _assign(out: Statements, buffer: Buffer, value: CArray) -> None:
    for size, extent in zip(buffer.shape, value.shape, strict=True):
        out.settle(size, extent.text)
    out.line(f"COPY({out.address(buffer)}, {value.address}, {value.nbytes});")


def branch(out: Statements, translate: Translate, inst: IfInst) -> None:
    arguments = [_array_of(out, each) for each in inst.arguments]
    test = f"if (*({out.address(inst.condition)}))"
    refusals = []
    for heading, body in ((test, inst.then_branch), ("else", inst.else_branch)):
        with out.block(heading):
            try:
                call = _Call(out, translate, body, arguments)
            except NoSizesError as error:
                refusals.append(f"in a branch of {origins(inst)[0]!r}, {error}")
                out.require("0")
                continue
            call.write()
            for buffer, result in zip(inst.values, call.results, strict=True):
                _assign(out, buffer, result)
    if len(refusals) == 2:
        raise NoSizesError("; ".join(refusals))
    out.refusals += refusals


def _carried(out: Statements, place: int, first: Buffer, last: Buffer) -> CArray:
    """A copy of one tensor of the state. Each size that the steps change gets a variable."""
    start, shape, capacity = _array_of(out, first), [], first.dtype.itemsize
    for axis, (before, after) in enumerate(zip(first.shape, last.shape, strict=True)):
        high = max(most(before), most(after))
        capacity *= high
        if same(before, after):
            shape.append(start.shape[axis])
        else:
            shape.append(Extent(f"state{place}_axis{axis}", 0, high, is_variable=True))
            out.line(f"long {shape[-1].text} = {start.shape[axis].text};")
    state = CArray(out.reserve(capacity), first.dtype, tuple(shape))
    out.line(f"COPY({state.address}, {start.address}, {start.nbytes});")
    return state


def _carry(out: Statements, state: CArray, result: CArray) -> None:
    for old, new in zip(state.shape, result.shape, strict=True):
        if old.is_variable:
            out.line(f"{old.text} = {new.text};")
            out.require(f"{old.text} <= {old.high}")
        elif old.text != new.text:
            out.require(f"{old.text} == {new.text}")
    out.line(f"COPY({state.address}, {result.address}, {result.nbytes});")


def _collect(out: Statements, stack: Buffer, item: CArray) -> None:
    for size, extent in zip(stack.shape[1:], item.shape, strict=True):
        if not out.is_known(size):
            out.require(f"step == 0 || {size_text(size)} == {extent.text}")
        out.settle(size, extent.text)
    out.line(f"COPY({out.address(stack)} + step * {item.nbytes}, {item.address}, {item.nbytes});")


def _steps(
    out: Statements,
    inst: LoopInst | ScanInst,
    condition: str,
    write_call: Callable[[list[CArray]], list[CArray]],
) -> None:
    """Write the C loop. `write_call` maps the state to the next state and the values to collect."""
    count = len(inst.state)
    lasts, stacks = inst.values[:count], inst.values[count:]
    pairs = enumerate(zip(inst.state, lasts, strict=True))
    state = [_carried(out, place, first, last) for place, (first, last) in pairs]
    for size in (size for stack in stacks for size in stack.shape[1:]):
        if not out.is_known(size):
            out.line(f"{size_text(size)} = {least(size)};")
    out.line("long long step = 0;")
    with out.block(f"for (; {condition}; step++)"):
        if stacks and isinstance(inst, LoopInst):
            out.require(f"step < {most(stacks[0].shape[0])}")
        results = write_call(state)
        for old, new in zip(state, results, strict=False):
            _carry(out, old, new)
        for stack, item in zip(stacks, results[count:], strict=True):
            _collect(out, stack, item)
    if stacks and isinstance(inst, LoopInst):
        out.settle(stacks[0].shape[0], "step")
    for last, value in zip(lasts, state, strict=True):
        _assign(out, last, value)


def loop(out: Statements, translate: Translate, inst: LoopInst) -> None:
    def write_call(state: list[CArray]) -> list[CArray]:
        step = CArray("(char *)&step", as_dtype("int64"), ())
        arguments = [step, *state, *(_array_of(out, each) for each in inst.arguments)]
        call = _Call(out, translate, inst.body, arguments)
        call.write()
        out.line(f"goes_on = *({call.results[0].address});")
        return call.results[1:]

    with out.block():
        out.line(f"const long long count = *(long long *)({out.address(inst.count)});")
        out.line(f"char goes_on = *({out.address(inst.condition)});")
        _steps(out, inst, "step < count && goes_on", write_call)


def scan(out: Statements, translate: Translate, inst: ScanInst) -> None:
    def item_of(sequence: Buffer) -> CArray:
        whole = _array_of(out, sequence)
        item = whole._replace(shape=whole.shape[1:])
        return item._replace(address=f"{whole.address} + step * {item.nbytes}")

    def write_call(state: list[CArray]) -> list[CArray]:
        others = [_array_of(out, each) for each in inst.arguments]
        call = _Call(out, translate, inst.body, [*state, *map(item_of, inst.sequences), *others])
        call.write()
        return call.results

    with out.block():
        _steps(out, inst, f"step < {size_text(inst.sequences[0].shape[0])}", write_call)
