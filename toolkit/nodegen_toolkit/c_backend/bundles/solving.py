"""Searches a box of sizes for a point that passes some guards, by interval arithmetic."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from nodegen_runtime import Dim, GraphError, Size
from nodegen_runtime.sizes.holders import dims_in
from nodegen_runtime.sizes.polynomials import Atom
from nodegen_runtime.sizes.recording import Guard
from nodegen_runtime.tensor import Array
from nodegen_toolkit.c_backend.bundles.bounds import Ranges

Sizes: TypeAlias = Mapping[str, int]
Interval: TypeAlias = tuple[Any, Any]
"""The least and the greatest value of a size in each of many boxes."""

_BOXES_AT_ONCE = 1 << 13
_MOST_BOXES = 1 << 22
"""Guards are polynomials, for which no search is both complete and sure to be short."""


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
