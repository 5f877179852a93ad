"""Finds routes: trees of instructions that bring a layer's operands to the place of its result."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from copy import copy
from dataclasses import dataclass, replace
from functools import cache, partial, reduce
from itertools import product
from typing import Literal, NamedTuple

import nodegen_runtime as rt
from nodegen_runtime.formulas.ranges import holds
from nodegen_runtime.formulas.terms import Term
from nodegen_runtime.formulas.types import MODULAR
from nodegen_runtime.primitives import REDUCTIONS
from nodegen_runtime.tensor import DType
from nodegen_toolkit.targets.compiler.analysis.machine import Machine
from nodegen_toolkit.targets.compiler.analysis.variants import TARGET, Variant
from nodegen_toolkit.targets.compiler.formulas.algebra import REDUCE, WRAP, is_integer
from nodegen_toolkit.targets.compiler.layers.layer import Layer, Tensor
from nodegen_toolkit.targets.compiler.selection.matching import Match, Matcher, holds_exactly
from nodegen_toolkit.targets.encodings import HOST

_MOST_HOPS = 3
"""A value is moved at most so often in a row."""
_KEPT, _KEPT_WHOLE = 4, 8
"""So many routes are kept for each part of a term, and for all of it."""
_SMALL_COST = 0.25
"""What a step costs that does not go over all axes, where any other costs 1."""


class Place(NamedTuple):
    memory: str
    dtype: DType


@dataclass(frozen=True, eq=False)
class Step:
    """Has the value of a `term` in a `place`.

    | `kind`   | What it does                                                                  |
    |----------|-------------------------------------------------------------------------------|
    | "given"  | Nothing: the term is a tensor where it lies, or a constant on the host.       |
    | "run"    | Runs any one of `matches`. `inputs` has a step for each access that it reads. |
    | "reduce" | Runs any one of `matches`, which carry out the term's reduction too.          |
    | "total"  | Starts from its first input, or from nothing, and adds each other to that.    |
    | "carry"  | Stands for the total so far, as an input of such an addition.                 |
    """

    kind: Literal["given", "run", "reduce", "total", "carry"]
    term: Term
    place: Place
    inputs: tuple[Step | None, ...] = ()
    matches: tuple[Match, ...] = ()
    cost: float = 0


class Router:
    """Finds the routes of one layer on one machine, `without` the instructions of some names.

    `memories` has the tensors that lie on the device, and not on the host.
    """

    def __init__(
        self,
        machine: Machine,
        layer: Layer,
        without: Collection[str],
        memories: Mapping[rt.Value, str],
    ) -> None:
        self.layer, self._algebra, self._memories = layer, layer.algebra, memories

        @cache
        def allowed(variant: Variant | None) -> Variant | None:
            if variant is None or variant.name in without:
                return None
            twins = allowed(variant.fresh), allowed(variant.keeping)
            is_whole = twins == (variant.fresh, variant.keeping)
            return variant if is_whole else replace(variant, fresh=twins[0], keeping=twins[1])

        self.variants = [e for e in map(allowed, machine.variants) if e and _is_free(e, machine)]
        self._ways: dict[tuple[Term, Place, int], list[Step]] = {}
        self._matches: dict[tuple[Variant, Term], list[Match]] = {}
        self._needs_totals = False
        self._carry: Step | None = None
        """The total so far, if this router finds what to add to it. A reduction is then partial."""

    def routes(self) -> Iterator[list[Step]]:
        """The routes that look cheapest, by the number of their steps, if there are any.

        Some may need a whole reduction at once, which need not fit. Then come those that do not.
        """
        term, place = self.layer.term, self.place_of(self.layer.result)
        totals = self._totals(term, place) if place.memory != HOST else ()
        found = _cheapest([*totals, *self._runs(term, place, _MOST_HOPS)], _KEPT_WHOLE)
        yield from [found] if found else ()
        if any(map(_reduces_at_once, found)):
            other = copy(self)
            other._needs_totals, other._ways = True, {}
            yield from other.routes()

    def place_of(self, tensor: Tensor) -> Place:
        return Place(self._memories.get(tensor.value, HOST), tensor.value.dtype)

    def ways(self, term: Term, place: Place, hops: int = _MOST_HOPS) -> list[Step]:
        if (term, place, hops) not in self._ways:
            self._ways[term, place, hops] = []
            self._ways[term, place, hops] = _cheapest(list(self._found(term, place, hops)), _KEPT)
        return self._ways[term, place, hops]

    def _found(self, term: Term, place: Place, hops: int) -> Iterator[Step]:
        if self._carry and self._carry.term in term.walk():
            yield from (
                [self._carry] if (self._carry.term, self._carry.place) == (term, place) else ()
            )
        elif not holds_exactly(self._algebra, term, place.dtype):
            return
        elif term in self.layer.tensors and self.place_of(self.layer.tensors[term]) == place:
            yield Step("given", term, place)
        elif place.memory != HOST:
            yield from () if self._carry else self._totals(term, place)
            yield from self._runs(term, place, hops)
        elif self._algebra.is_known(term):
            yield Step("given", term, place, cost=_SMALL_COST)

    def matches(self, variant: Variant, term: Term) -> list[Match]:
        if variant.copies:
            return [Match(variant, (), (None, term))]
        if (variant, term) not in self._matches:
            self._matches[variant, term] = Matcher(self._algebra, variant, term).matches()
        return self._matches[variant, term]

    def places(self, match: Match, place: Place) -> list[Place]:
        """Where each access of a match lies, if it writes to a place."""
        accesses, copies = match.variant.accesses, match.variant.copies
        return [Place(each.memory, place.dtype if copies else each.dtype) for each in accesses]

    def writers(self, place: Place) -> Iterator[Variant]:
        for variant in self.variants:
            target = variant.accesses[TARGET]
            if target.memory == place.memory and (variant.copies or target.dtype == place.dtype):
                yield variant

    def _runs(self, term: Term, place: Place, hops: int) -> Iterator[Step]:
        # An instruction that can add to its target is of use for a reduction only in a total.
        twins = {each.fresh for each in self.variants if each.accumulates and not self._carry}
        whole = [e for e in self.writers(place) if not (e.accumulates or e in twins)]
        if self._needs_totals and not self._carry:
            whole = [each for each in whole if each.reduction is None]
        matches = [match for variant in whole for match in self.matches(variant, term)]
        return self._steps(term, place, hops, matches)

    def _steps(
        self, term: Term, place: Place, hops: int, matches: list[Match], reduces: bool = False
    ) -> Iterator[Step]:
        """The steps for some matches. Those that read the same from the same places share one."""
        groups: dict[tuple[object, ...], list[Match]] = {}
        for match in matches:
            key = match.operands, *self.places(match, place), match.variant.reduction is None
            groups.setdefault(key, []).append(match)
        is_known = self._algebra.is_known(term)
        is_large = self.layer.axes_of(term) >= self.layer.result.axes or not is_known
        for group in groups.values():
            first, choices = group[0], list[list[Step] | list[None]]()
            if is_known and sum(each is not None for each in first.operands) > 1:
                continue
            for operand, source in zip(first.operands, self.places(first, place), strict=True):
                is_moved = operand is not None and (is_known or _is_same(operand, term))
                if operand is None:
                    choices.append([None])
                elif is_moved and (not hops or source == place):
                    choices.append([])
                else:
                    choices.append(self.ways(operand, source, hops - 1 if is_moved else _MOST_HOPS))
            for inputs in product(*choices):
                if _is_given(inputs[TARGET]):
                    continue
                cost = (1 if is_large else _SMALL_COST) + sum(each.cost for each in inputs if each)
                # A constant that is worked on in place has to be loaded for all elements.
                cost += bool((own := inputs[TARGET]) and self._algebra.is_known(own.term))
                cost += reduces
                is_reducing = reduces or first.variant.reduction is not None
                yield Step(
                    "reduce" if is_reducing else "run", term, place, inputs, tuple(group), cost
                )

    def _totals(self, term: Term, place: Place) -> Iterator[Step]:
        """The ways to work a reduction out piece by piece, in one place."""
        found = self.parts_of(term, place.dtype)
        if found is None:
            return
        carry, reductions, start = found
        inner = copy(self)
        inner._carry, inner._ways = Step("carry", carry, place), {}
        additions = [inner._additions(carry, each, place) for each in reductions]
        idle = self._algebra.constant(self._algebra.idle(reductions[0]).number, carry.dtype)
        starts = [each for each in self.ways(start or idle, place) if not _is_given(each)]
        for steps in _agreeing(additions):
            cost = sum(each.cost for each in steps)
            if start is None and steps[0].matches[0].variant.fresh:
                yield Step("total", term, place, (None, *steps), cost=cost)
            for first in starts[: 1 if start is None and steps[0].matches[0].variant.fresh else 2]:
                yield Step("total", term, place, (first, *steps), cost=cost + 3 * first.cost)

    def parts_of(self, term: Term, dtype: DType) -> tuple[Term, list[Term], Term | None] | None:
        """A leaf for the total so far, the reductions in a term, and what they are added to."""
        algebra = self._algebra
        whole = term.arguments[0] if term.kind == WRAP and term.detail == dtype else term
        primitive = REDUCTIONS[whole.detail] if whole.kind == REDUCE else whole.kind
        if whole is not term and primitive not in MODULAR:
            return None
        parts, stack = [], [whole]
        while stack:
            part = stack.pop()
            is_open = part.kind == primitive and part.has(REDUCE)
            stack += reversed(part.arguments) if is_open else ()
            parts += [] if is_open else [part]
        reductions = [e for e in parts if e.kind == REDUCE and REDUCTIONS[e.detail] == primitive]
        reductions.sort(key=lambda each: -sum(e in self.layer.tensors for e in each.walk()))
        others = [each for each in parts if each not in reductions]
        if not reductions or any(each.has(REDUCE) for each in others):
            return None
        ranges = [algebra.range(each) for each in parts]
        ends = [min(0, low) for low, _ in ranges], [max(0, high) for _, high in ranges]
        span = (sum(ends[0]), sum(ends[1])) if primitive == "add" else algebra.range(reductions[0])
        is_tight = is_integer(dtype) and holds(dtype, span) and (primitive == "add" or not others)
        carry = algebra.leaf(("carry", term, dtype), dtype, span if is_tight else None)
        start = reduce(partial(algebra.apply, primitive), others) if others else None
        return carry, reductions, start and algebra.converted(start, dtype)

    def sums(self, carry: Term, reduction: Term, dtype: DType) -> list[Term]:
        """The total so far combined with a part of a reduction, and then with one element of it."""
        combine = partial(self._algebra.apply, REDUCTIONS[reduction.detail], carry)
        return [
            self._algebra.converted(combine(e), dtype) for e in (reduction, *reduction.arguments)
        ]

    def _additions(self, carry: Term, reduction: Term, place: Place) -> list[Step]:
        found: list[Step] = []
        terms = self.sums(carry, reduction, place.dtype)
        for term, is_element in zip(terms, (False, True), strict=True):
            variants = [e for e in self.writers(place) if not (is_element and e.reduction)]
            matches = [match for variant in variants for match in self.matches(variant, term)]
            matches = [each for each in matches if each.operands.count(carry) == 1]
            matches = [each for each in matches if each.operands[TARGET] in (None, carry)]
            # Only hardware that cannot add to its target needs a buffer for the partial result.
            direct = [each for each in matches if each.variant.reduction]
            found += self._steps(term, place, 0, direct or matches, reduces=is_element)
        return _cheapest(found, _KEPT)


def _agreeing(choices: list[list[Step]]) -> Iterator[list[Step]]:
    """One of each of some lists of steps, such that they read their operands alike if they can."""
    for first in choices[0]:
        steps = [first]
        for others in filter(None, choices[1:]):
            uses = {use for step in steps for use in _uses(step)}
            shared = [len(uses & _uses(each)) for each in others]
            steps.append(others[shared.index(max(shared))])
        yield from [steps] if len(steps) == len(choices) else ()


def _reduces_at_once(step: Step) -> bool:
    """Whether a route has a reduction outside of any total."""
    inputs = step.inputs[:1] if step.kind == "total" else step.inputs
    return step.kind == "reduce" or any(map(_reduces_at_once, filter(None, inputs)))


def _is_given(step: Step | None) -> bool:
    """Whether a step's value belongs to others too, so that it must not be worked on in place."""
    return step is not None and step.kind == "given"


def _uses(step: Step) -> set[tuple[int, Step]]:
    return {(access, each) for access, each in enumerate(step.inputs) if each}


def _is_free(variant: Variant, machine: Machine) -> bool:
    """Whether a variant keeps out of the memories that other instructions stage operands in."""
    return machine.staging.isdisjoint(each.memory for each in variant.accesses)


def _is_same(operand: Term, term: Term) -> bool:
    """Whether an instruction that reads one term and gives another only moves it."""
    return operand is term or term in operand.walk()


def _cheapest(steps: list[Step], count: int) -> list[Step]:
    """Some of the cheapest steps, and none with two steps more than the best."""
    steps = sorted(steps, key=lambda step: step.cost)
    return [step for step in steps[:count] if step.cost < steps[0].cost + 2]
