"""Guards: the conditions that comparing sizes leaves, and the blocks that collect them."""

from __future__ import annotations

import math
import operator
import threading
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, Self

from nodegen_runtime.errors import GraphError
from nodegen_runtime.pickling import restore
from nodegen_runtime.sizes.polynomials import Expression, in_order

RELATIONS: dict[str, Callable[[int, int], bool]] = {
    "==": operator.eq,
    "!=": operator.ne,
    ">=": operator.ge,
}


class Guard(NamedTuple):
    """A condition on sizes, under which a graph or a program is valid."""

    size: Expression
    """The size that is compared with 0."""
    relation: str
    """How it is compared: `==`, `!=` or `>=`."""

    def holds(self, sizes: Mapping[str, Any]) -> bool:
        """Whether the condition holds, given an integer for the name of each of its Dims."""
        try:
            return RELATIONS[self.relation](self.size.at(sizes), 0)
        except ZeroDivisionError:
            return False

    @property
    def sides(self) -> tuple[int, str, int]:
        """The condition as people write it: the part that varies, a relation, and a number."""
        number = self.size.terms.get((), 0)
        if self.relation == ">=" and all(f < 0 for each, f in self.size.terms.items() if each):
            return number - self.size, "<=", number
        return self.size - number, self.relation, -number

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Guard):
            return False
        return other.size.key == self.size.key and other.relation == self.relation

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash((self.size.key, self.relation))

    def __str__(self) -> str:
        return " ".join(map(str, self.sides))

    def __reduce__(self) -> tuple[Any, ...]:
        return restore, ("guard", *self)


def fixed_dims(guards: Iterable[Guard]) -> set[str]:
    """The names of the Dims to which one of the guards leaves a single size."""
    sides = [guard.sides[0] for guard in guards if guard.relation == "=="]
    atoms = [side.atom for side in sides if isinstance(side, Expression)]
    return {atom.operands[0] for atom in atoms if atom and atom.kind == "dim"}


class _Current(threading.local):
    recording: Recording | None = None


_current = _Current()


def current_recording() -> Recording | None:
    """The innermost `Recording` block that this thread is in, if there is one."""
    return _current.recording


def keeps_guards() -> bool:
    """Whether a type that is inferred now may rest on guards. If not, it holds for all sizes."""
    recording = _current.recording
    return recording is not None and not isinstance(recording, Building)


class Recording:
    """A `with` block in which sizes that vary can be compared and used as integers.

    Each such use answers for the examples, and adds a guard that says for which other sizes the
    answer holds.
    """

    def __init__(self) -> None:
        self.guards: dict[Guard, None] = {}
        """The guards so far, as the keys of a dict."""
        self.dropped: dict[Guard, None] = {}
        """The guards that nothing rests on, but that may explain an error."""
        self._outer: Recording | None = None

    def __enter__(self) -> Self:
        self._outer, _current.recording = _current.recording, self
        return self

    def __exit__(self, error: object, *_: object) -> None:
        _current.recording = self._outer
        if error and self._outer:
            self._outer.dropped |= self.guards | self.dropped

    def pass_on(self) -> None:
        """After the block, add its guards to those of the block around it, if there is one."""
        outer = _current.recording
        if outer is not None:
            outer.guards.update(self.guards)


class Building(Recording):
    """A `Recording` for a tool that builds a user's graph, such as an importer.

    Comparisons leave guards as in any other. But a new node gets types that hold for all sizes, as
    it does outside any block, so the guards of type inference count as `dropped`.
    """


def decide(size: Any, relation: str) -> bool:
    """Whether a size stands in a relation to 0.

    If its bounds do not tell, the example does, and the answer is recorded as a guard.
    """
    low, high = size.bounds if isinstance(size, Expression) else (size, size)
    if low == high or high < 0 or low > 0 or (low == 0 and relation == ">="):
        return RELATIONS[relation](low, 0)
    recording = current_recording()
    if recording is None:
        raise GraphError(f"whether {Guard(size, relation)} depends on the sizes of a run")
    holds = RELATIONS[relation](size.example, 0)
    if not holds:
        size, relation = (size, "!=") if relation == "==" else (-size - 1, ">=")
    common = math.gcd(*(factor for monomial, factor in size.terms.items() if monomial))
    if relation != ">=":
        if size.terms.get((), 0) % common:
            return holds
        common *= 1 if size.terms[in_order(size.terms)[0]] > 0 else -1
    recording.guards[Guard(size // common, relation)] = None
    return holds
