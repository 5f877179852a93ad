"""Changes a program so that a term gets a wanted value, by working back to what it is made from."""

from collections.abc import Callable, Iterator
from functools import cache
from random import Random
from typing import Any

import numpy as np

from nodegen.testing.programs.kinds import nearest
from nodegen.testing.programs.trace import Step, Trace
from nodegen.testing.programs.turns import Turns
from nodegen_runtime.formulas.terms import TRUTH, Term
from nodegen_runtime.primitives import COMPARISONS, CONDITIONALS, OPPOSITES
from nodegen_runtime.tensor import Array


class Steering:
    """Changes fields, the steps that set registers, and the bytes of the image behind tables.

    `add_setter` puts in a new step that sets a register. `is_drawn` marks the bytes of the image
    that some step relies on. Plain values only just meet a lower bound.
    """

    def __init__(
        self,
        trace: Trace,
        rng: Random,
        is_drawn: Array,
        add_setter: Callable[[Step, str, int], bool],
        *,
        is_plain: bool,
    ) -> None:
        self._trace, self._rng, self._is_drawn, self._add_setter = trace, rng, is_drawn, add_setter
        self._is_plain = is_plain

    def steer(self, step: Step, turn: Turns, term: Term, wanted: Any) -> bool:
        """Bring a term to a value in one turn, or just below it. False if nothing has changed."""
        if term.kind in ("constant", "counter") or turn.number(term) == wanted:
            return False
        if term.kind == "input":
            return self._steer_input(step, term, wanted)
        if term.kind == "load":
            return self._steer_load(step, turn, term, wanted)
        return any(self.steer(step, turn, *way) for way in self._ways(turn, term, wanted))

    def _ways(self, turn: Turns, term: Term, wanted: Any) -> Iterator[tuple[Term, Any]]:
        """Arguments of a term, each with a value that would help."""
        arguments = term.arguments
        if term.kind in CONDITIONALS:
            holds = turn.number(arguments[0])
            taken, other = arguments[1:] if holds else arguments[:0:-1]
            ways = [(taken, wanted)]
            if term.dtype == TRUTH and other.number != (not wanted):
                ways.insert(
                    self._rng.random() < 0.5 and not self._is_plain, (arguments[0], not holds)
                )
            yield from ways
        elif term.kind == "logical_not":
            yield arguments[0], not wanted
        elif term.kind == "neg":
            yield arguments[0], -wanted
        elif len(arguments) == 1 or term.kind == "require":
            yield arguments[-1], wanted
        elif not term.height or all(each.counters <= term.counters for each in arguments):
            # A wide field is likely to be an address or an extent, and a narrow one a detail.
            widths = [_bits(each) * self._rng.uniform(1, 2) for each in arguments]
            for side in (0, 1) if term.kind == "sub" or widths[0] > widths[1] else (1, 0):
                own, other = turn.number(arguments[side]), turn.number(arguments[1 - side])
                if (value := self._operand(term.kind, side, own, other, wanted)) is not None:
                    yield arguments[side], value

    def _operand(self, primitive: str, side: int, own: Any, other: Any, wanted: Any) -> Any:
        """What the left (0) or the right (1) operand should be, or None if it cannot help."""
        if primitive in COMPARISONS:
            test = primitive if wanted else OPPOSITES[primitive]
            if test in ("eq", "ne"):
                return other + (test == "ne")
            is_strict = test in ("lt", "gt")
            if (test in ("gt", "ge")) != side:
                return other + is_strict + self._rng.choice([0, 0, 1, 3]) * (not self._is_plain)
            room = self._rng.randrange(max(int(min(abs(other), 1 << 62)), 1))
            return other - is_strict - self._rng.choice([0, room, room])
        are_integers = isinstance(own, int) and isinstance(wanted, int)
        match primitive, side:
            case "add", _:
                return wanted - other
            case "sub", _:
                return other - wanted if side else wanted + other
            case "mul", _:
                return None if not other else wanted // other if are_integers else wanted / other
            case "div" | "floor_div", 0:
                return wanted * other
            case "remainder" | "fmod", 0:
                return own - own % other + wanted if other else None
            case "left_shift", 0 if are_integers:
                return wanted >> other % 64
            case "right_shift", 0 if are_integers:
                return wanted << other % 64 | own % (1 << other % 64)
            case "bitwise_and", _ if are_integers:
                return None if wanted & ~other else own & ~other | wanted
        return wanted

    def _steer_input(self, step: Step, term: Term, wanted: Any) -> bool:
        trace, (source, name, cell) = self._trace, step.meaning.inputs[term.detail]
        if source == "field":
            field = step.kind.fields.get(name)
            if field is None or not abs(wanted) < 1 << 63:
                return False
            value = float(wanted) if field.type == "float" else nearest(field, int(wanted))
            if value == step.fields[name] or not 0 <= wanted - value < field.scale:
                return False
            step.fields[name] = value
            trace.rewind(trace.steps.index(step))
            return True
        if setter := trace.setter(step, name, cell):
            first, last = trace.steps.index(setter), trace.steps.index(step)
            is_shared = any(name in each.kind.reads for each in trace.steps[first + 1 : last])
            formula, _ = setter.sets[name, cell]
            if not is_shared and formula.kind != "constant":
                return self.steer(setter, Turns(trace.source(setter)), formula, wanted)
        return self._add_setter(step, name, cell)

    def _steer_load(self, step: Step, turn: Turns, load: Term, wanted: Any) -> bool:
        """Change the bytes of the image that a load finds, if it finds a copy of any."""
        trace = self._trace
        memory, _, _, places, _ = trace.access(step, turn, load)
        addresses = trace.origins[memory].take(places[0], mode="clip") - 1
        if addresses.min() < 0 or not -(1 << 63) <= wanted < 1 << 64:
            return False
        trace.image[addresses] = np.array([wanted]).astype(load.dtype).view(np.uint8)
        self._is_drawn[addresses] = True
        # Earlier steps may have looked at these bytes too.
        readers = (each for each in trace.steps if memory in each.kind.reads)
        trace.rewind(trace.steps.index(next(readers, step)))
        return True


@cache
def _bits(term: Term) -> int:
    """About how wide the widest field, register or element in a term is."""
    if term.kind == "cast" and term.arguments[0].kind == "input":
        return 8 * term.dtype.itemsize
    if term.kind in ("input", "load", "counter"):
        return 8 * term.dtype.itemsize * (term.kind != "counter")
    return max(map(_bits, term.arguments[term.kind == "require" :]), default=0)
