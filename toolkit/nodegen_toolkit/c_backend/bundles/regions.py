"""Sets of sizes that guards describe, and an exact search for a member of each."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nodegen_runtime import Dim, Size
from nodegen_runtime.opdef import Array
from nodegen_runtime.tooling import Atom, Guard
from nodegen_toolkit.c_backend.bundles.bounds import Ranges

Sizes: TypeAlias = Mapping[str, int]
Interval: TypeAlias = tuple[Any, Any]
"""The least and the greatest value of a size in each of many boxes of sizes."""

_BOXES_AT_ONCE = 1 << 13
_MOST_BOXES = 1 << 24
"""Guards are polynomials, for which no search is both complete and sure to be short."""
_NEAR = 64


class _TooLargeError(Exception):
    """A search has given up. The message lists its guards."""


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
                    except _TooLargeError as error:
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
        """The member with other sizes for the named Dims, which pass the guards on those alone.

        It halves the box again and again, and drops each half in which some guard cannot hold.
        """
        guards = [guard for guard in self.guards.values() if guard.size.dims.keys() <= names]
        guards.sort(key=lambda guard: -len(guard.size.dims))
        order = sorted(names)
        wanted = np.array([max(self.member[name], 2) for name in order])
        # A box is its least and its greatest sizes. Floats hold any count of elements exactly.
        pending, count = [np.array([[box[name] for name in order]], float)], 0
        spans = np.array([max(box[name][1] - box[name][0], 1) for name in order])
        while pending:
            boxes = pending.pop()
            boxes = boxes[(boxes[..., 0] <= boxes[..., 1]).all(1)]
            points = np.clip(wanted, boxes[..., 0], boxes[..., 1])
            _, passes, _ = _verdicts(guards, order, np.stack([points, points], -1), spans)
            if passes.any():
                nearest = points[passes][np.abs(points[passes] - wanted).sum(1).argmin()]
                return {**self.member, **dict(zip(order, map(int, nearest), strict=True))}
            if (count := count + len(boxes)) > _MOST_BOXES:
                raise _TooLargeError(" and ".join(map(str, guards)))
            may_pass, _, axes = _verdicts(guards, order, boxes, spans)
            halves = _halved(boxes[may_pass], axes[may_pass])
            pending += [
                halves[i : i + _BOXES_AT_ONCE] for i in range(0, len(halves), _BOXES_AT_ONCE)
            ]
        return None


def _opposites(guard: Guard) -> list[Guard]:
    """Guards of which exactly one holds wherever this one fails."""
    below, above = Guard(-guard.size - 1, ">="), Guard(guard.size - 1, ">=")
    if guard.relation == "==":
        return [above, below] if isinstance(guard.sides[0], Dim) else [Guard(guard.size, "!=")]
    return [below] if guard.relation == ">=" else [Guard(guard.size, "==")]


def _halved(boxes: Array, axes: Array) -> Array:
    """Both halves of each box, which is cut across its own axis."""
    lower, upper, each = boxes.copy(), boxes.copy(), np.arange(len(boxes))
    middles = boxes[each, axes].sum(1) // 2
    lower[each, axes, 1], upper[each, axes, 0] = middles, middles + 1
    return np.concatenate([upper, lower])


def _verdicts(
    guards: list[Guard], names: list[str], boxes: Array, spans: Array
) -> tuple[Array, Array, Array]:
    """For each box: whether the guards may all hold, whether they must, and the axis to cut next.

    That axis is one of the last guard that the box leaves open: the one that has the largest share
    of its span left.
    """
    dims = {name: (boxes[:, axis, 0], boxes[:, axis, 1]) for axis, name in enumerate(names)}
    widths = (boxes[..., 1] - boxes[..., 0]) / spans
    all_may, all_must = np.ones((2, len(boxes)), bool)
    axes = np.zeros(len(boxes), int)
    for guard in guards:
        low, high = _of_terms(guard.size.terms, dims)
        may, must = high >= 0, low >= 0
        if guard.relation != ">=":
            may, must = may & (low <= 0), must & (high <= 0)
        if guard.relation == "!=":
            may, must = ~must, ~may
        all_may, all_must = all_may & may, all_must & must
        own_widths = widths * [name in guard.size.dims for name in names]
        axes = np.where(must, axes, own_widths.argmax(1))
    return all_may, all_must, axes


def _of_terms(terms: Mapping[tuple[Atom, ...], int], dims: Mapping[str, Interval]) -> Interval:
    """The bounds of a polynomial. Shared factors are taken out, so that the rest may cancel."""
    counts = Counter(atom for monomial in terms for atom in dict.fromkeys(monomial))
    if not counts:
        return (float(terms.get((), 0)),) * 2
    ((atom, _),) = counts.most_common(1)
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
    first, second = (
        _of_terms(each.terms if isinstance(each, Size) else {(): each}, dims)
        for each in atom.operands
    )
    if atom.kind == "floor_div":
        # Another guard says that the divisor is not 0.
        corners = [np.floor(a / np.maximum(b, 1)) for a in first for b in second]
        return np.min(corners, 0), np.max(corners, 0)
    choose = np.maximum if atom.kind == "max" else np.minimum
    return choose(first[0], second[0]), choose(first[1], second[1])
