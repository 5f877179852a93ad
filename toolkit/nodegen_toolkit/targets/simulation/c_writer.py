"""Writes the terms of a meaning as C, through the C backend's writer of `element` formulas."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from nodegen_runtime.formulas.ranges import holds, integer_range, range_of
from nodegen_runtime.formulas.terms import Linear, Term, identity, linear
from nodegen_runtime.primitives import REDUCTIONS
from nodegen_runtime.tensor import Array
from nodegen_toolkit.c_backend.formulas.expressions import ctype
from nodegen_toolkit.c_backend.planners.plans import Target
from nodegen_toolkit.c_backend.planners.statements import Lanes, Writer
from nodegen_toolkit.targets.meanings import Meaning, loads_in
from nodegen_toolkit.targets.simulation.narrowing import INT32

Toucher: TypeAlias = Callable[[Term, bool], str]
"""Names the C function that checks and notes an access, given its load and whether it writes."""
_SCALAR = Target(lanes=1, widest=1, threads=1)


def step_along(address: Linear, counter: Term) -> int | None:
    """By how many bytes an address moves with a counter, if it does so evenly."""
    moving = [each for each in address.factors if counter in each.counters]
    return address.factors.get(counter, 0) if moving in ([], [counter]) else None


class MemoryWriter(Writer):
    """Writes terms without checks. The memory with the number N is the byte pointer `mN`.

    `inputs` are the function's parameters `x0`, `x1` and so on.
    """

    # Without it, GCC unrolls a short loop over lanes, and then fails to vectorize that.
    lane_pragma = "omp simd"

    def __init__(
        self,
        meaning: Meaning,
        inputs: Sequence[Term],
        memories: Mapping[str, int],
        *,
        has_guarded_loads: bool = False,
    ) -> None:
        super().__init__(meaning.terms.types, _SCALAR, has_guarded_loads=has_guarded_loads)
        self._meaning, self._memories = meaning, memories
        self.names.update({term: f"x{number}" for number, term in enumerate(inputs)})

    def pointer(self, tensor: int, address: Linear) -> str:
        return f"m{self._memories[self._meaning.terms.names[tensor]]} + ({self.position(address)})"

    def element(self, tensor: int, indices: Sequence[Term]) -> str:
        dtype = self._types[tensor].dtype
        return f"AT({ctype(dtype)}, {self.pointer(tensor, linear(indices[0]))})"

    def _start(self, term: Term) -> Array:
        return np.array(identity(term.kind, term.dtype), term.dtype)

    def goes_by_lanes(self, term: Term, counter: Term) -> bool:
        """Whether it is a reduction that is best worked out for neighbours at the same time."""
        if term.kind not in REDUCTIONS or counter in term.arguments[0].counters:
            return False
        loads = loads_in([term])
        steps = [(step_along(linear(each.arguments[0]), counter), each.dtype) for each in loads]
        is_dense = all(step in (0, dtype.itemsize) for step, dtype in steps)
        return counter in term.counters and (is_dense or bool(_byte_factors(term, counter)))

    def _reduce_lanes(self, term: Term, lanes: Lanes) -> str:
        factors = _byte_factors(term, lanes.counter)
        if factors is None:
            return super()._reduce_lanes(term, lanes)
        counter, rows, totals = term.arguments[0], self.fresh("rows"), self.fresh("totals")
        count, length = lanes.end or lanes.width, self.value(counter.arguments[0])
        signs = ", ".join(str(int(each.dtype.kind == "i")) for each in factors)

        def start_of(load: Term) -> str:
            start = linear(load.arguments[0]).plus(Linear(0, {counter: 1}), -1)
            return self.pointer(load.detail, start)

        self.line(f"int {totals}[{lanes.width}] = {{0}};")
        with self.block(f"if ({length} > 0)"):
            vector = start_of(factors[1])
            self.line(f"const unsigned char *{rows}[{lanes.width}];")
            with self.block(f"UNROLL for (long lane = 0; lane < {count}; lane++)"):
                self.names[lanes.counter] = "(start + lane)"
                self.line(f"{rows}[lane] = {start_of(factors[0])};")
            self.line(f"dot_products({totals}, {rows}, {count}, {vector}, {length}, {signs});")
        return f"{totals}[lane]"


def _byte_factors(term: Term, lane: Term) -> tuple[Term, Term] | None:
    """The two loads, if a term multiplies a row of bytes for each lane by one vector of bytes."""
    if term.kind != "sum" or term.dtype != INT32:
        return None
    counter, product = term.arguments[0], _widened_from(term.arguments[1])
    loads = [_widened_from(each) for each in product.arguments] if product.kind == "mul" else []
    for load in loads:
        is_byte = load.kind == "load" and load.dtype in (np.int8, np.uint8)
        if not is_byte or step_along(linear(load.arguments[0]), counter) != 1:
            return None
    loads.sort(key=lambda load: lane not in load.counters)
    if not loads or lane in loads[1].counters:
        return None
    is_exact = holds(product.dtype, integer_range("mul", [range_of(e.dtype) for e in loads]))
    return (loads[0], loads[1]) if is_exact else None


def _widened_from(term: Term) -> Term:
    """The integer behind any casts that keep its value."""
    while term.kind == "cast" and {term.dtype.kind, term.arguments[0].dtype.kind} <= set("iu"):
        if not holds(term.dtype, range_of(term.arguments[0].dtype)):
            break
        term = term.arguments[0]
    return term


class CheckingWriter(MemoryWriter):
    """Checks each access and each "require" where it stands, and returns at the first that fails.

    `problems` has, for each number that the C can report, the term and whether it is written.
    """

    lane_pragma = ""

    def __init__(
        self, meaning: Meaning, inputs: Sequence[Term], memories: Mapping[str, int], touch: Toucher
    ) -> None:
        super().__init__(meaning, inputs, memories)
        self._touch = touch
        self.problems: list[tuple[Term, bool]] = []

    def checked_element(self, load: Term, *, writes: bool) -> str:
        address = self.value(load.arguments[0])
        call = f"{self._touch(load, writes)}(s, {address}, {load.dtype.itemsize})"
        self._fail_if(f"(s->cause = {call})", load, address, writes=writes)
        return (
            f"AT({ctype(load.dtype)}, m{self._memories[self._meaning.memory_of(load)]} + {address})"
        )

    def _fail_if(self, condition: str, term: Term, value: str, *, writes: bool = False) -> None:
        self.line(f"if ({condition}) return fail(s, {len(self.problems)}, {value});")
        self.problems.append((term, writes))

    def _work_out(self, term: Term) -> str:
        if term.kind == "require":
            holds, value = map(self.value, term.arguments)
            self._fail_if(f"!{holds}", term, value if term.dtype.kind == "i" else "0")
            return value
        if term.kind != "load":
            return super()._work_out(term)
        element, name = self.checked_element(term, writes=False), self.fresh("t")
        self.line(f"const {ctype(term.dtype)} {name} = {element};")
        return name

    def _reduce(self, term: Term) -> str:
        # A loop that can return cannot be split among lanes.
        in_order = self._meaning.terms.term(term.kind, term.dtype, *term.arguments, detail=True)
        return super()._reduce(in_order)
