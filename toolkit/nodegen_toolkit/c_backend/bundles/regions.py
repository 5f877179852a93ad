"""Sets of sizes that guards describe, and the search for a member by interval arithmetic."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nodegen_runtime import Dim, GraphError, Size
from nodegen_runtime.sizes.guards import Guard
from nodegen_runtime.sizes.holders import dims_in
from nodegen_runtime.sizes.polynomials import Atom
from nodegen_runtime.tensor import Array
from nodegen_toolkit.c_backend.bundles.bounds import Ranges

_NEAR = 64
"""A new member stays this near the last one if it can, since a variant is tuned for it."""
Sizes: TypeAlias = Mapping[str, int]
Interval: TypeAlias = tuple[Any, Any]
"""The least and the greatest value of a size in each of many boxes."""

_BOXES_AT_ONCE = 1 << 13
_MOST_BOXES = 1 << 22
"""Guards are polynomials, for which no search is both complete and sure to be short."""


class Region(NamedTuple):
    """The sizes within `box` that pass all `guards`, which are listed by their texts.

    `member` is one choice of such sizes. Where it can, it avoids 0 and 1, which are compiled in.
    """

    box: Ranges
    guards: Mapping[str, Guard]
    member: Sizes

    @staticmethod
    def of(dims: Mapping[str, Dim]) -> "Region":
        """All sizes within the bounds of some Dims."""
        member = {name: min(max(dim.example, 2), dim.bounds[1]) for name, dim in dims.items()}
        return Region({name: dim.bounds for name, dim in dims.items()}, {}, member)

    def without(self, guards: Iterable[Guard], doubts: list[str]) -> Iterator["Region"]:
        """The parts that fail one of some guards, all of which the member passes. None is empty.

        If a part has no known member, and is too large to search, its guards go into `doubts`.
        """
        rest = self
        for guard in guards:
            if str(guard) not in rest.guards:
                for opposite in _opposites(guard):
                    part = rest._within(opposite)
                    try:
                        if member := part._new_member(set(guard.size.dims)):
                            yield part._replace(member=member)
                    except UndecidedError as error:
                        doubts.append(str(error))
                rest = rest._within(guard)

    def _within(self, guard: Guard) -> "Region":
        """The part that passes a guard, which its member may not. A plain bound narrows the box."""
        left, relation, number = guard.sides
        if not isinstance(left, Dim) or relation == "!=":
            return self._replace(guards={**self.guards, str(guard): guard})
        low, high = self.box[left.name]
        low = low if relation == "<=" else max(low, number)
        high = high if relation == ">=" else min(high, number)
        return self._replace(box={**self.box, left.name: (low, high)})

    def _new_member(self, names: set[str]) -> Sizes | None:
        """A member, if any, after a guard on the named Dims has shut out the earlier one."""
        # The guards on those Dims alone mostly show an empty region, and are quick to search.
        if self._search(self.box, names) is None:
            return None
        all_names = [guard.size.dims.keys() for guard in self.guards.values()]
        while linked := {name for each in all_names if each & names for name in each} - names:
            names = names | linked
        general = {n: (max(low, min(2, high)), high) for n, (low, high) in self.box.items()}
        near = {}
        for name, (low, high) in general.items():
            centre = min(max(self.member[name], low), high)
            near[name] = max(low, centre - _NEAR), min(high, centre + _NEAR)
        found = (self._search(box, names) for box in (near, general, self.box))
        return next(filter(None, found), None)

    def _search(self, box: Ranges, names: set[str]) -> Sizes | None:
        """The member with other sizes for the named Dims, which pass the guards on those alone."""
        guards = [guard for guard in self.guards.values() if guard.size.dims.keys() <= names]
        wanted = {name: max(size, 2) for name, size in self.member.items()}
        found = solution(guards, {name: box[name] for name in sorted(names)}, wanted)
        return found and {**self.member, **found}


def _opposites(guard: Guard) -> list[Guard]:
    """Guards of which exactly one holds wherever this one fails."""
    size: Any = guard.size
    below, above = Guard(-size - 1, ">="), Guard(size - 1, ">=")
    if guard.relation == "==":
        return [above, below] if isinstance(guard.sides[0], Dim) else [Guard(guard.size, "!=")]
    return [below] if guard.relation == ">=" else [Guard(guard.size, "==")]


class UndecidedError(Exception):
    """A search has given up. The message lists its guards."""


def solution(guards: Sequence[Guard], box: Ranges, wanted: Sizes) -> Sizes | None:
    """Sizes within the box that pass the guards, near the wanted ones, or None if there are none.

    Each Dim is written as a multiple of its divisors plus a remainder. Quotients then depend on the
    remainders alone, which have few values.
    """
    if any(low > high for low, high in box.values()):
        return None
    parts: dict[str, Size] = {}
    ranges: dict[str, tuple[int, int]] = {}
    near: dict[str, int] = {}
    limits: list[Guard] = []
    for name, (low, high) in box.items():
        period = min(math.lcm(*(_period(guard.size, name) for guard in guards)), high + 1)
        whole, rest = Dim(f"whole_{name}", high // period), Dim(f"rest_{name}", period - 1)
        parts[name] = period * whole + rest
        ranges |= {whole.name: (low // period, high // period), rest.name: rest.bounds}
        near |= {whole.name: wanted[name] // period, rest.name: wanted[name] % period}
        limits += [Guard(parts[name] - low, ">="), Guard(high - parts[name], ">=")] * (period > 1)
    try:
        written = [guard._replace(size=guard.size.at(parts)) for guard in guards]
        point = _search([*limits, *written], ranges, near)
    except (GraphError, UndecidedError):
        raise UndecidedError(" and ".join(map(str, guards))) from None
    return point and {name: part.at(point) for name, part in parts.items()}


def _period(size: int, name: str) -> int:
    """A common multiple of the numbers by which a size divides the named Dim."""
    periods = []
    for atom in (atom for monomial in _terms(size) for atom in monomial):
        if atom.kind != "dim" and name in atom.dims:
            first, second = atom.operands
            is_by_number = atom.kind == "floor_div" and not isinstance(second, Size)
            periods += [
                _period(first, name) * (second if is_by_number else 1),
                _period(second, name),
            ]
    return math.lcm(*periods)


def _terms(size: int) -> Mapping[tuple[Atom, ...], int]:
    return size.terms if isinstance(size, Size) else {(): size}


def _search(guards: list[Guard], box: Ranges, wanted: Sizes) -> Sizes | None:
    """Halve the box again and again, and drop each half in which some guard cannot hold."""
    names, centre = list(box), np.array([wanted[name] for name in box])
    spans = np.array([max(high - low, 1) for low, high in box.values()])
    # A box is its least and its greatest sizes. Floats hold any count of elements exactly.
    pending, count = [np.array([list(box.values())], float)], 0
    while pending:
        boxes = pending.pop()
        points = np.clip(centre, boxes[..., 0], boxes[..., 1])
        _, passes, _ = _verdicts(guards, names, np.stack([points, points], -1), spans)
        if passes.any():
            nearest = points[passes][np.abs(points[passes] - centre).sum(1).argmin()]
            return dict(zip(names, map(int, nearest), strict=True))
        if (count := count + len(boxes)) > _MOST_BOXES:
            raise UndecidedError
        may_pass, _, axes = _verdicts(guards, names, boxes, spans)
        halves = _halved(boxes[may_pass], axes[may_pass])
        pending += [halves[i : i + _BOXES_AT_ONCE] for i in range(0, len(halves), _BOXES_AT_ONCE)]
    return None


def _halved(boxes: Array, axes: Array) -> Array:
    """Both halves of each box, which is cut across its own axis."""
    lower, upper, each = boxes.copy(), boxes.copy(), np.arange(len(boxes))
    lows, highs = boxes[each, axes].T
    # A product can be told from zero only once zero is cut off its factors.
    middles = np.where(lows == 0, 0, (lows + highs) // 2)
    lower[each, axes, 1], upper[each, axes, 0] = middles, middles + 1
    return np.concatenate([upper, lower])


def _verdicts(
    guards: list[Guard], names: list[str], boxes: Array, spans: Array
) -> tuple[Array, Array, Array]:
    """For each box: whether the guards may all hold, whether they must, and the axis to cut next.

    Of the axes of the guards that are still open, that has the largest share of its span left.
    """
    dims = {name: (boxes[:, axis, 0], boxes[:, axis, 1]) for axis, name in enumerate(names)}
    widths = (boxes[..., 1] - boxes[..., 0]) / spans
    all_may, all_must = np.ones((2, len(boxes)), bool)
    is_open = np.zeros(widths.shape, bool)
    for guard in guards:
        low, high = _of_terms(_terms(guard.size), dims)
        may, must = np.greater_equal(high, 0), np.greater_equal(low, 0)
        if guard.relation != ">=":
            may, must = may & (low <= 0), must & (high <= 0)
        if guard.relation == "!=":
            may, must = ~must, ~may
        all_may, all_must = all_may & may, all_must & must
        is_open |= np.outer(~must, [name in dims_in([guard.size]) for name in names])
    return all_may, all_must, (widths * is_open).argmax(1)


def _of_terms(terms: Mapping[tuple[Atom, ...], int], dims: Mapping[str, Interval]) -> Interval:
    """The bounds of a polynomial. Its widest atom is factored out, so that the rest may cancel."""
    atoms = [atom for monomial in terms for atom in monomial]
    if not atoms:
        return (float(terms.get((), 0)),) * 2
    atom = max(atoms, key=lambda each: each.bounds[1] - each.bounds[0])
    divided = {
        each[: each.index(atom)] + each[each.index(atom) + 1 :]: factor
        for each, factor in terms.items()
        if atom in each
    }
    cofactor = _of_terms(divided, dims)
    corners = [a * b for a in _of_atom(atom, dims) for b in cofactor]
    low, high = _of_terms({each: f for each, f in terms.items() if atom not in each}, dims)
    return low + np.min(corners, 0), high + np.max(corners, 0)


def _of_atom(atom: Atom, dims: Mapping[str, Interval]) -> Interval:
    if atom.kind == "dim":
        return dims[atom.operands[0]]
    first, second = (_of_terms(_terms(each), dims) for each in atom.operands)
    if atom.kind == "floor_div":
        # Another guard says that the divisor is not 0.
        corners = [np.floor(a / np.maximum(b, 1)) for a in first for b in second]
        return np.min(corners, 0), np.max(corners, 0)
    choose = np.maximum if atom.kind == "max" else np.minimum
    return choose(first[0], second[0]), choose(first[1], second[1])
