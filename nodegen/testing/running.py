"""Compiles and runs cases."""

from collections import deque
from collections.abc import Callable, Hashable, Iterator
from random import Random

import nodegen_runtime as rt
from nodegen.testing.cases import Case
from nodegen.testing.compare import Arrays
from nodegen.testing.data import RANGES, filled
from nodegen.testing.findings import Refusal, checking, first_cause
from nodegen_runtime.tensor import INT, Array

INTERPRETER = rt.Backend.name
_MOST_BYTES = 1 << 28
_SMALL_CASE = 5000


class Engine:
    """One way to run cases. It keeps its programs, for other arrays of the same types.

    By default it runs a case as it was built, which is the reference for all other ways.
    """

    def __init__(
        self,
        backend: str | rt.Backend | None,
        *,
        optimize: bool = False,
        function_of: Callable[[Case], rt.Function] = Case.function,
    ) -> None:
        self._given = backend or INTERPRETER
        self.backend = self._given if isinstance(self._given, str) else self._given.name
        self._optimize, self._function_of = optimize, function_of
        self._small_programs: dict[Hashable, rt.Program] = {}
        self._large_programs: dict[Hashable, rt.Program] = {}
        # A gradient's case takes turns with its wide twin and with the case that has no weights.
        self._recent: deque[tuple[Case, Arrays]] = deque(maxlen=3)

    def program(self, case: Case) -> rt.Program:
        key = program_key(case)
        programs = self._small_programs if case.size <= _SMALL_CASE else self._large_programs
        if key not in programs:
            # A large case and its gradient take turns.
            if len(self._large_programs) > 2:
                self._large_programs.clear()
            programs[key] = compiled(self._function_of(case), self._given, optimize=self._optimize)
        return programs[key]

    def __call__(self, case: Case) -> Arrays:
        for recent, results in self._recent:
            if recent is case:
                return results
        self._recent.append((case, results_of(self.program(case), case)))
        return self._recent[-1][1]

    def takes(self, case: Case) -> bool:
        """Whether the backend and the memory allow these sizes, and the kernels these elements."""
        try:
            with checking("compiling a call that the spec allows", case):
                program = self.program(case)
            if program.activation_bytes > _MOST_BYTES:
                return False
            self(case)
        except (Refusal, rt.RunError):
            return False
        return True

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


def program_key(case: Case) -> Hashable:
    """All of a case but the elements that are fed."""
    calls = [(call.op, repr((call.inputs, call.members))) for call in case.calls]
    constants = [case.arrays[name] for name, leaf in case.leaves.items() if leaf.is_constant]
    built_in = [array.tobytes() for array in (*constants, *case.weights.values())]
    return *calls, *case.leaves.items(), case.only, case.varied, *built_in


def _first(*arguments: Array) -> Array:
    if not arguments:
        raise rt.RunError("`first` takes at least one argument")
    return arguments[0]


def compiled(
    function: rt.Function,
    backend: str | rt.Backend,
    *,
    optimize: bool = False,
    statistics: rt.Statistics | None = None,
) -> rt.Program:
    """A program that may call one external function, `first`."""
    externals = {"first": _first}
    return rt.compile(function, backend, optimize, externals=externals, statistics=statistics)


def results_of(program: rt.Program, case: Case) -> Arrays:
    return program.run({name: a for name, a in case.feeds.items() if name in program.inputs})
