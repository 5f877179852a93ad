"""Looks for examples of Dims that a model's ops accept, where no run has told the real ones.

Ops are checked at the examples. When one refuses them, the guards that it left say which other
sizes it would treat differently, and the graph is imported again with one of those.
"""

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from itertools import islice

from nodegen_runtime import Dim, ModelError, NodegenError, Size
from nodegen_runtime.sizes.guards import Guard, Recording

MAX_ATTEMPTS = 64
_NEAR = 1024
"""Sizes are tried up to this far from an example, and where a linear guard changes its answer."""
_MOST_CANDIDATES = 256


class Refusal(ModelError):
    """An op does not take the shapes of its inputs.

    `recordings` has one for each node so far that compared sizes, and last that of the op.
    """

    def __init__(self, message: str, recordings: Sequence[Recording]) -> None:
        super().__init__(message)
        self.guards = [[*each.guards, *each.dropped] for each in recordings]
        self.choices = [list(each.guards) for each in recordings[:-1]]
        """The guards by which earlier nodes chose what to build, as an If on a size does."""


class Guesses:
    """One search. `examples` has the sizes that it has chosen so far, by the name of their Dim.

    It leaves alone the choices of the `first` recordings, which belong to a graph around this one.
    """

    def __init__(self, first: int = 0) -> None:
        self.examples: dict[str, int] = {}
        self._first = first
        self._avoided: dict[str, Guard] = {}
        """The guards that some attempt has been made to break, by their text."""

    def revise(self, refusal: Refusal, may_change: Container[str] | None = None) -> bool:
        """Change some examples, so as to break a guard that led to the refusal, if there is a way.

        `may_change` has the names of the Dims to choose from, unless all will do.
        """
        earlier = {guard for node in refusal.guards[:-1] for guard in node}
        for suspects in [refusal.guards[-1], *reversed(refusal.choices[self._first :])]:
            changes = []
            for place, guard in reversed(list(enumerate(suspects))):
                if str(guard) not in self._avoided and len(self._avoided) < MAX_ATTEMPTS:
                    dims = guard.size.dims.values()
                    free = [dim for dim in dims if may_change is None or dim.name in may_change]
                    others = {*earlier, *suspects[:place]} - {guard}
                    changes += [(*each, guard) for each in self._changes(guard, free, others)]
            if changes:
                _, change, guard = min(changes, key=lambda each: each[0])
                self.examples.update(change)
                self._avoided[str(guard)] = guard
                return True
        return False

    def _changes(
        self, guard: Guard, dims: Sequence[Dim], others: Iterable[Guard]
    ) -> Iterator[tuple[int, dict[str, int]]]:
        """Some changes of `dims` that break `guard`, each after its cost.

        A change should keep the `others`, and avoid 0 and 1, which ops treat unlike other sizes.
        """
        wanted = [*((each, True) for each in others), *((e, False) for e in self._avoided.values())]
        wanted = [pair for pair in wanted if any(dim.name in pair[0].size.dims for dim in dims)]
        for dim in dims:
            # One Dim alone cannot make a sum of several small.
            for small in (None, 2, 1, 0) if len(dims) > 1 else (None,):
                rest = {} if small is None else {d.name: _within(d, small) for d in dims}
                changes = (rest | {dim.name: size} for size in _candidates(guard, dim))
                breaking = (change for change in changes if not self._holds(guard, change))
                for change in islice(breaking, _MOST_CANDIDATES):
                    missed = sum(self._holds(each, change) != answer for each, answer in wanted)
                    cost = 3 * missed + max(2 - min(change.values()), 0)
                    yield cost, change
                    if not cost:
                        return

    def _holds(self, guard: Guard, change: dict[str, int]) -> bool:
        sizes = {name: each.example for name, each in guard.size.dims.items()}
        try:
            return guard.holds(sizes | self.examples | change)
        except NodegenError:
            # The inference that gives one of its sizes refuses these.
            return False


def _within(dim: Dim, size: int) -> int:
    return min(max(size, dim.bounds[0]), dim.bounds[1])


def _candidates(guard: Guard, dim: Dim) -> Iterator[int]:
    """Sizes within the Dim's bounds, the nearest to its example first."""
    sizes = [dim.example + sign * step for step in range(1, _NEAR) for sign in (1, -1)]
    if slope := guard.size.terms.get(next(iter(dim.terms))):
        sizes += [dim.example - guard.size.example // slope + step for step in (0, 1, -1)]
    return (size for size in sizes if size == _within(dim, size))


def with_examples(size: int, examples: Mapping[str, int]) -> int:
    """The same expression, of Dims that have these examples."""
    if not isinstance(size, Size) or examples.keys().isdisjoint(size.dims):
        return size
    dims = {
        name: Dim(name, dim.max, min=dim.min, example=examples.get(name, dim.example))
        for name, dim in size.dims.items()
    }
    changed: int = size.at(dims)
    return changed
