"""Sets of sizes that guards describe, each with one of its members."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from nodegen_runtime import Dim
from nodegen_runtime.sizes.recording import Guard
from nodegen_toolkit.c_backend.bundles.bounds import Ranges
from nodegen_toolkit.c_backend.bundles.solving import Sizes, UndecidedError, solution

_NEAR = 64
"""A new member stays this near the last one if it can, since a variant is tuned for it."""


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
