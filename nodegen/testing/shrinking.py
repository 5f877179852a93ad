"""Runs a check, and makes the case on which it fails as small and plain as it can."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from random import Random
from time import monotonic
from typing import TypeAlias

import numpy as np

from nodegen.testing.cases import Case
from nodegen.testing.data import PERIOD, repeated
from nodegen.testing.findings import Fault, Refusal, checking
from nodegen.testing.sizes import Axes, axis_groups, resized
from nodegen_runtime.tensor import FLOAT, Array, Shape

Check: TypeAlias = Callable[[Case], object]

_ATTEMPTS = 150
_SECONDS = 15


def examine(what: str, check: Check, case: Case) -> bool:
    """Raise the check's Fault, on a shrunk case. False if a backend turned the case down."""
    fault = fault_of(what, check, case)
    if fault is not None and not isinstance(fault, Refusal):
        raise _Shrinker(what, check, case, fault).run()
    return fault is None


def fault_of(what: str, check: Check, case: Case) -> Fault | None:
    try:
        with checking(what, case):
            check(case)
    except Fault as fault:
        return fault
    return None


def _kind(fault: Fault) -> str:
    """The message without its numbers, indices and shapes."""
    first_line = str(fault).partition("\n")[0]
    return re.sub(r"\[.*?\]|\(.*?\)|-?(\d[\d.e+-]*|\binf\b|\bnan\b)", "", first_line)


class _Shrinker:
    """Keeps each change after which the check still fails in the same way."""

    def __init__(self, what: str, check: Check, case: Case, fault: Fault) -> None:
        self._what, self._check, self._case, self._fault = what, check, case, fault
        self._attempts, self._deadline = _ATTEMPTS, monotonic() + _SECONDS

    def run(self) -> Fault:
        rng, before = Random(0), None
        while self._case.size != before:
            before = self._case.size
            # Short axes go first: a long sum, once cut to where it barely fails, bears no change.
            for axes, length in sorted(axis_groups(self._case, rng), key=lambda each: each[1]):
                if self._shorten(axes, length):
                    break
        for index, call in enumerate(self._case.calls):
            for member in call.op.members:
                if member.default not in (None, call.members[member.name]):
                    self._keeps(_with_member(self._case, index, member.name, member.default))
        for name, leaf in self._case.leaves.items():
            if name in self._case.arrays and leaf.domain is None and leaf.number is None:
                for array in _plainer(self._case.arrays[name]):
                    if self._keeps(self._case.holding({name: array})):
                        break
        return self._fault

    def _keeps(self, case: Case | None) -> bool:
        if case is None or not self._attempts or monotonic() > self._deadline:
            return False
        self._attempts -= 1
        fault = fault_of(self._what, self._check, case)
        if fault is None or _kind(fault) != _kind(self._fault):
            return False
        self._case, self._fault = case, fault
        return True

    def _shorten(self, axes: Axes, length: int) -> bool:
        """Bisect for the least length at which the check fails."""
        passes, fails = 0, length
        while fails - passes > 1:
            middle = (passes + fails) // 2
            fills = (_first, _last) if fails <= 16 else (repeated,)
            if any(self._keeps(resized(self._case, axes, middle, fill)) for fill in fills):
                fails = middle
            else:
                passes = middle
        return fails < length


def _first(array: Array, shape: Shape) -> Array:
    if array.size > PERIOD or any(np.greater(shape, array.shape)):
        return repeated(array, shape)
    return np.array(array[tuple(slice(size) for size in shape)])


def _last(array: Array, shape: Shape) -> Array:
    if array.size > PERIOD or not array.ndim:
        return repeated(array, shape)
    return np.flip(_first(np.flip(array), shape)).copy()


def _with_member(case: Case, index: int, name: str, value: object) -> Case:
    calls = list(case.calls)
    calls[index] = calls[index]._replace(members={**calls[index].members, name: value})
    return replace(case, calls=tuple(calls))


def _plainer(array: Array) -> Iterator[Array]:
    """Ones, or else the same floats with fewer digits."""
    yield np.ones_like(array)
    if array.dtype in FLOAT:
        for digits in (1, 2, 4):
            rounded = [float(f"{float(each):.{digits}g}") for each in array.flat[:PERIOD]]
            # No yield in the block: the garbage collector would leave it at any moment, and
            # CPython 3.11 crashes if that is while it sets another context variable.
            with np.errstate(all="ignore"):
                narrowed = np.array(rounded).astype(array.dtype)
            yield repeated(narrowed, array.shape)
