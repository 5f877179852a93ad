"""Plans the kernel of an `element` formula: the order of its loops, and their share of threads."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from typing import NamedTuple

from nodegen_c_ops import CElementInst
from nodegen_c_reference.elements import element_loops
from nodegen_runtime import GraphError, Instruction, Size, TensorType
from nodegen_runtime.elements.planning import Loops
from nodegen_runtime.formulas.terms import Nest, Term
from nodegen_runtime.opsets.instructions import ElementInstruction, loops_of
from nodegen_runtime.primitives import REDUCTIONS
from nodegen_runtime.sizes.holders import same
from nodegen_runtime.sizes.size import example_of
from nodegen_toolkit.c_backend.formulas.expressions import ctype, literal
from nodegen_toolkit.c_backend.formulas.regions import is_vector_function
from nodegen_toolkit.c_backend.planners.plans import (
    PIECE,
    Kernel,
    Target,
    in_lines,
    odd,
    parts,
    takes_varying_sizes,
)
from nodegen_toolkit.c_backend.planners.statements import Lanes, Writer, is_strided

_CHEAP = {"counter", "load", "add", "sub", "mul", "neg", "where", "logical_and", "logical_or"}
_CHEAP |= {"lt", "le", "gt", "ge", "eq", "ne"}
_TOTALS = 4
"""So many vectors of totals keep the processor's adders busy."""
_HEIGHTS = (5, 6, 4, 3, 2, 1)
"""How many rows are worked out together, best first. More would not fit the registers."""
_GUESSED_LENGTH = 16
_STAGED_WIDTH = 256
"""The most lanes in a block whose values go through arrays, which have to stay in the cache."""


class NestCode(NamedTuple):
    """The body of a task, and the number and C type of each tensor that it touches."""

    lines: tuple[str, ...]
    tensors: tuple[tuple[int, str], ...]
    tasks: int


def kernel(inst: ElementInstruction, target: Target) -> Kernel | None:
    """Plan an instruction's formula. Gives None if an operand is empty or the formula fails."""
    try:
        # Tables pay where a loop becomes vectors. A small device would rather keep the memory.
        loops = loops_of(inst, None if target.is_plain else _is_costly)
    except GraphError:
        return None
    unused = {number for number, spec in enumerate(inst.operand_specs) if spec.kind == "scratch"}
    is_empty = any(same(type.size, 0) and n not in unused for n, type in enumerate(loops.types))
    return None if is_empty else _kernel(inst, loops, target)


@takes_varying_sizes
def fused(inst: CElementInst, target: Target) -> Kernel:
    types = [each.type for each in inst.operands]
    is_costly = None if target.is_plain else _is_costly
    return _kernel(inst, element_loops(types, inst.steps, inst.sizes, is_costly), target)


def _kernel(inst: Instruction, loops: Loops, target: Target) -> Kernel:
    loops = _with_aligned_rows(loops, len(inst.operands), target.lanes)
    temporaries, size = [], 0
    added_to = {nest.tensor for nest in loops.nests if nest.adds}
    for number in range(len(inst.operands), len(loops.types)):
        if number not in loops.tables:
            nbytes = loops.types[number].nbytes
            temporaries.append((number, size, nbytes if number in added_to else 0))
            size += in_lines(nbytes)
    tables = [
        (number, ctype(table.dtype), ", ".join(literal(table[i, ...]) for i in range(len(table))))
        for number, table in loops.tables.items()
    ]
    nests = [_NestPlan(nest, loops, len(inst.operands), target).code() for nest in loops.nests]
    memory = {"count": len(loops.types), "temporaries": temporaries}
    variables = {"nests": nests, "tables": tables, "operands": len(inst.operands)}
    return Kernel("element", variables | memory, scratch=size)


def _with_aligned_rows(loops: Loops, operands: int, lanes: int) -> Loops:
    """Pad the long rows of temporary tensors to an odd number of whole vectors."""
    types = list(loops.types)
    for number, (dtype, shape) in list(enumerate(types))[operands:]:
        if len(shape) > 1 and example_of(shape[-1]) > _TOTALS * lanes:
            types[number] = TensorType(dtype, (*shape[:-1], odd(parts(shape[-1], lanes)) * lanes))
    return loops._replace(types=tuple(types))


def _is_costly(term: Term, loops: Sequence[Term], types: Sequence[TensorType]) -> bool:
    """Whether a term is better read from a table than worked out in the innermost loop."""
    return any(
        counter in part.counters and (part.kind not in _CHEAP or is_strided(part, counter, types))
        for counter in loops[-1:]
        for part in term.walk()
    )


def _length(counter: Term) -> int:
    """How many values a counter takes, or 0 if that depends on data."""
    return 0 if counter.length is None else counter.length


def _work(term: Term) -> int:
    """About how many steps one value takes."""
    for part in term.walk():
        if part.kind in REDUCTIONS:
            counter, element = part.arguments
            if element.height == term.height - 1:
                return (example_of(counter.length) or _GUESSED_LENGTH) * _work(element)
    return 1


class _NestPlan:
    """Orders the loops of one nest, and writes them.

    Threads share out the counters that index the result directly, since each value of those writes
    its own elements. The counter along the result's last axis goes innermost, in blocks of lanes.
    """

    def __init__(self, nest: Nest, loops: Loops, operands: int, target: Target) -> None:
        self._nest, self._types, self._target = nest, loops.types, target
        counters = [
            each for each in nest.indices if each.kind == "counter" and not same(_length(each), 0)
        ]
        self._shared = list(dict.fromkeys(counters))
        self._others = [step for step in nest.steps if step not in self._shared]
        terms = [part for term in (*nest.steps, *nest.indices, nest.value) for part in term.walk()]
        guarded = [side for term in terms if term.kind == "choose" for side in term.arguments[1:]]
        guarded += [nest.value for step in nest.steps if step.kind != "counter"]
        has_guarded_loads = any(term.has("load") for term in guarded)
        self._writer = Writer(loops.types, target, has_guarded_loads=has_guarded_loads)
        self._reads = {term.detail for term in terms if term.kind == "load"}
        self._lanes: Lanes | None = None
        self._has_totals = self._blocks_go_first = False
        last = nest.indices[-1] if nest.indices else None
        if last in self._shared and not any(last in step.counters for step in self._others):
            assert last is not None
            self._go_by_lanes(last, terms, reads_scratch=max(self._reads, default=0) >= operands)

    def _go_by_lanes(self, last: Term, terms: list[Term], *, reads_scratch: bool) -> None:
        """Take the counter `last` out of the shared loops, and run it innermost in blocks."""
        has_totals = any(self._writer.goes_by_lanes(term, last) for term in terms)
        if has_totals and isinstance(last.length, Size):
            # Totals need blocks of one width, and the row may be shorter than any.
            return
        self._shared.remove(last)
        self._has_totals = has_totals
        # Then a block's part of a table that all rows read stays in the cache.
        self._blocks_go_first = has_totals and reads_scratch
        self._lanes = Lanes(last, self._width(last, _TOTALS))
        if self._blocks_go_first and self._shared and not self._others:
            self._lanes = self._with_rows(self._lanes, self._shared[-1], terms)

    def _with_rows(self, lanes: Lanes, rows: Term, terms: list[Term]) -> Lanes:
        """Also work out several rows together, if they can load what they share once."""
        height = next(each for each in _HEIGHTS if same(_length(rows) % each, 0))
        is_ragged = any(
            each.kind == "counter" and rows in each.arguments[0].counters for each in terms
        )
        if is_ragged or height == 1:
            return lanes
        # A short sum has few steps to keep totals in registers for, and does better in wide blocks.
        fills_registers = height > 2 and _work(self._nest.value) >= _GUESSED_LENGTH
        vectors = self._target.widest if fills_registers else _TOTALS
        return Lanes(lanes.counter, self._width(lanes.counter, vectors), rows, height)

    def _width(self, counter: Term, vectors: int) -> int:
        length, vector = _length(counter), self._target.lanes
        if not self._has_totals:
            value, widest = self._nest.value, Lanes(counter, PIECE)
            has_region = any(map(is_vector_function, value.walk()))
            has_region |= bool(self._writer.vector_region(value, widest, is_stored=True))
            most = _STAGED_WIDTH if has_region else PIECE
            return most if isinstance(length, Size) else min(length, most)
        even = parts(length, parts(length, vectors * vector))
        return min(parts(even, vector) * vector, length)

    def code(self) -> NestCode:
        nest, writer, lanes = self._nest, self._writer, self._lanes
        outer = [(counter, _length(counter)) for counter in self._shared]
        if lanes is not None:
            if lanes.rows:
                outer[-1] = (lanes.rows, outer[-1][1] // lanes.height)
            blocks = (lanes.counter, parts(_length(lanes.counter), lanes.width))
            outer.insert(0 if self._blocks_go_first else len(outer), blocks)
        counters = [each for each in nest.steps if each.kind == "counter"]
        lengths = [_GUESSED_LENGTH if each.length is None else each.length for each in counters]
        work = math.prod(lengths) * _work(nest.value)
        tasks = self._target.tasks(math.prod(count for _, count in outer), work)
        with ExitStack() as inside:
            self._open_shared_loops(inside, outer, tasks)
            for step in self._others:
                if step.kind == "counter":
                    inside.enter_context(writer.loop(step))
                else:
                    inside.enter_context(writer.block(f"if ({writer.value(step)})"))
            if lanes is not None:
                self._open_lanes(inside, lanes)
            value, element = writer.value(nest.value), writer.element(nest.tensor, nest.indices)
            writer.line(f"{element} {'+=' if nest.adds else '='} {value};")
        tensors = [(nest.tensor, ctype(self._types[nest.tensor].dtype))]
        tensors += [
            (read, f"const {ctype(self._types[read].dtype)}") for read in sorted(self._reads)
        ]
        return NestCode(tuple(writer.lines), tuple(tensors), tasks)

    def _open_shared_loops(
        self, inside: ExitStack, outer: list[tuple[Term, int]], tasks: int
    ) -> None:
        """Open the outer loops. The first few become one, of which each task takes a part."""
        writer, merged, pieces = self._writer, 0, 1
        text = self._target.text
        most_tasks = 8 * self._target.threads if isinstance(tasks, Size) else tasks
        while merged < len(outer) and example_of(pieces) < 8 * (most_tasks - 1):
            merged, pieces = merged + 1, pieces * outer[merged][1]
        first, end = (f"{text(pieces)} * {task} / {text(tasks)}" for task in ("task", "(task + 1)"))
        ends = f"piece = {first}; piece < {end}"
        inside.enter_context(writer.block(f"for (long {ends}; piece++)"))
        for place, (counter, count) in enumerate(outer):
            is_blocks = self._lanes is not None and counter is self._lanes.counter
            name = "block" if is_blocks else writer.fresh("i")
            if place < merged:
                inner = math.prod(each for _, each in outer[place + 1 : merged])
                writer.line(f"const long {name} = piece / {text(inner)} % {text(count)};")
            else:
                inside.enter_context(
                    writer.block(f"for (long {name} = 0; {name} < {text(count)}; {name}++)")
                )
            if self._lanes is not None and counter is self._lanes.rows:
                writer.line(f"const long top = {name} * {self._lanes.height};")
            elif not is_blocks:
                writer.names[counter] = name

    def _open_lanes(self, inside: ExitStack, lanes: Lanes) -> None:
        """Open the loop over a block's lanes.

        Totals need blocks of one width, so the last block starts early and skips what is done.
        """
        writer, width, length = self._writer, lanes.width, _length(lanes.counter)
        start, first, end = f"block * {width}", "0", str(width)
        is_even = same(length % width, 0)
        if not is_even and self._has_totals:
            start, first = f"least({start}, {length - width})", f"{start} - start"
        elif not is_even:
            end = f"least({self._target.text(length)} - start, {width})"
        writer.line(f"const long start = {start};")
        lanes = lanes._replace(end=end)
        for term in (self._nest.value, *self._nest.indices):
            writer.prepare(term, lanes, is_stored=term is self._nest.value)
        inside.enter_context(writer.each_lane(lanes, first))
