"""Compiles and runs cases."""

from collections.abc import Iterator
from random import Random

import nodegen_runtime as rt
from nodegen.testing.cases import Case
from nodegen.testing.compare import Arrays
from nodegen.testing.data import RANGES, filled
from nodegen.testing.findings import first_cause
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
        fails otherwise, and no other integers help, that error is raised.
        """
        has_ints = any(leaf.type.dtype in INT for leaf in case.leaves.values())
        crash, has_run = None, False
        for ranges in RANGES:
            attempt = filled(case, rng, ranges)
            try:
                results = self(attempt)
            except rt.RunError as error:
                if error.__cause__ is None:
                    raise
                cause = first_cause(error)
                if not isinstance(cause, rt.NodegenError) and not (
                    has_ints and isinstance(cause, IndexError)
                ):
                    crash = error
                    if not has_ints:
                        break
            else:
                has_run = True
                yield attempt, results
        if crash is not None and not (has_ints and has_run):
            raise crash


def _compile_alike(a: Case, b: Case) -> bool:
    constants = [name for name, leaf in a.leaves.items() if leaf.is_constant]
    return (
        a.calls is b.calls
        and a.leaves == b.leaves
        and all(a.arrays[name] is b.arrays[name] for name in constants)
    )
