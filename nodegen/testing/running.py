"""Compiles and runs cases."""

from collections.abc import Iterator
from random import Random

import nodegen_runtime as rt
from nodegen.testing.cases import Case
from nodegen.testing.compare import Arrays
from nodegen.testing.data import RANGES, filled
from nodegen.testing.findings import checking, first_cause
from nodegen_runtime.tensor import INT

INTERPRETER = rt.Backend.name


class Reference:
    """Runs a case as it was built, without optimizing, on any arrays of the same types."""

    def __init__(self, backend: str | None) -> None:
        self.backend = backend or INTERPRETER
        self._compiled: tuple[Case, rt.Program] | None = None

    def program(self, case: Case) -> rt.Program:
        if self._compiled is None or not _compile_alike(self._compiled[0], case):
            self._compiled = case, rt.compile(case.build().saved(), self.backend, optimize=False)
        return self._compiled[1]

    def __call__(self, case: Case) -> Arrays:
        return self.program(case).run(case.feeds)

    def workable(self, case: Case, rng: Random) -> Iterator[tuple[Case, Arrays]]:
        """The case filled from each range of elements that the kernels accept, with its results.

        A kernel may refuse elements with a RunError, and indices with an IndexError. If it
        fails otherwise, and no other integers help, that is a Fault.
        """
        has_ints = any(leaf.type.dtype in INT for leaf in case.leaves.values())
        crash: tuple[Case, rt.RunError] | None = None
        has_run = False
        for ranges in RANGES:
            attempt = filled(case, rng, ranges)
            try:
                results = self(attempt)
            except rt.RunError as error:
                refusals = (rt.NodegenError, IndexError) if has_ints else rt.NodegenError
                if error.__cause__ is None or not isinstance(first_cause(error), refusals):
                    crash = crash or (attempt, error)
                    if not has_ints:
                        break
            else:
                has_run = True
                yield attempt, results
        if crash is not None and not (has_ints and has_run):
            with checking("a call that the spec allows", crash[0]):
                raise crash[1]


def _compile_alike(a: Case, b: Case) -> bool:
    constants = [name for name, leaf in a.leaves.items() if leaf.is_constant]
    return (
        a.calls is b.calls
        and a.leaves == b.leaves
        and all(a.arrays[name] is b.arrays[name] for name in constants)
    )
