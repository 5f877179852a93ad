"""Everything that is checked of one op."""

from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec
from random import Random

import numpy as np

import nodegen_runtime as rt
from nodegen.model import Example, NodeDef, OpSetDef, RandomTensor
from nodegen.testing.cases import Case, case_of, labelled
from nodegen.testing.compare import Arrays, differing, element, require_same, tolerance
from nodegen.testing.data import type_of
from nodegen.testing.draws import Drawer, example_arrays, example_draft
from nodegen.testing.findings import Fault, Refusal, checking
from nodegen.testing.gradients import GradientCheck
from nodegen.testing.kernels import KernelAudit
from nodegen.testing.nodes import check_identity, check_refusals, saved_and_loaded
from nodegen.testing.running import Reference
from nodegen_runtime.opsets.irgen import cases_for
from nodegen_runtime.passes.lowering import lower
from nodegen_runtime.tensor import FLOAT

_ROUND_TRIPS = 4


class OpCheck:
    """`run` raises a Fault, or gives what it could not check."""

    def __init__(self, opset: OpSetDef, op: NodeDef, rng: Random, backend: str | None) -> None:
        self._package, self._op, self._rng = opset.name, op, rng
        instrs = [case.instr for case in opset.cases if case.node.name == op.name and case.instr]
        self._is_data_parallel = any(kind.data_parallel for kind in (op, *instrs))
        self._backend = None if op.backend else backend
        self._has_run_on_backend = False
        self._reference = Reference(op.backend)
        self._gradients = GradientCheck(op, rng)

    def run(self, draws: int) -> list[str]:
        op, rng = self._op, self._rng
        cases = [self._example(example) for example in op.examples]
        drawer = Drawer(self._package, op, rng)
        drawn = [case_of(self._package, op, draft) for draft in drawer.drafts(draws)]
        # Small cases go first, so that a fault is shown on one.
        for case in sorted(drawn, key=lambda case: case.size):
            with suppress(Refusal), checking("compiling a call that the spec allows", case):
                workable = next(self._reference.workable(case, rng), None)
                cases += [workable[0]] if workable else []
        for case, other in zip(cases, cases[1:] + cases[:1], strict=True):
            with suppress(Refusal):
                self._check(case, other)
        # Gradients go last, since most faults of the op itself would spoil them too.
        for case in () if op.unique or op.side_effects else cases:
            with suppress(Refusal):
                self._gradients.run(case)
        unchecked = self._gradients.unchecked()
        if self._backend and not self._has_run_on_backend:
            unchecked.append(f"backend {self._backend!r}: it refused every case")
        if not op.examples:
            unchecked.append("its values: it has no example")
        if not drawn:
            unchecked.append(f"random calls: none was valid ({drawer.refusal})")
        elif len(cases) == len(op.examples):
            unchecked.append("random calls: all were refused when compiled or run; try a `domain`")
        if op.unique:
            unchecked.append("the results of random calls: `unique` leaves them unspecified")
        if op.serialize and not find_spec("onnx"):
            unchecked.append("saving and loading: the onnx extra is not installed")
        elif op.serialize:
            for case in cases[:1] + rng.sample(cases[1:], min(len(cases[1:]), _ROUND_TRIPS - 1)):
                with checking("saving and loading", case):
                    self._same(case, saved_and_loaded(case), "once saved and loaded")
        return unchecked

    def _example(self, example: Example) -> Case:
        op = self._op
        try:
            given = example_arrays(op, example.given, example.types, self._rng)
        except ValueError as error:
            raise Fault(f"{error}; choose a dtype with `types`", example.at) from None
        arrays = dict(pair for name, entry in given.items() for pair in labelled(name, entry))
        case = case_of(self._package, op, example_draft(op, example, given)).holding(arrays)
        with checking("the example", case, example.at):
            self._audit(case)
            results = self._reference(case)
            variadic = {each.name for each in (*op.inputs, *op.results) if each.variadic}
            for name, entry in example.expect.items():
                wanted = dict(labelled(name, entry)) if name in variadic else {name: entry}
                count = sum(label.partition("[")[0] == name for label in results)
                if count != len(wanted):
                    raise Fault(f"{name} has {count} tensors; the example expects {len(wanted)}")
                for label, data in wanted.items():
                    _check_expected(label, results, data, case)
        return case

    def _check(self, case: Case, other: Case) -> None:
        op = self._op
        with checking("building the node", case):
            check_refusals(case)
            check_identity(case, other)
        with checking("running the op", case):
            self._audit(case)
        with checking("the lowering", case):
            self._check_lowering(case)
        with checking("the optimized program", case):
            graph = case.build()
            # Results that nothing reads are where optional outputs get dropped.
            count = self._rng.randint(bool(graph.results), len(graph.results))
            function = graph.saved(self._rng.sample(list(graph.results), count))
            self._same(case, function, "when optimized", optimize=True)
        if self._backend:
            with suppress(Refusal), checking(f"backend {self._backend!r}", case):
                side = f"on backend {self._backend!r}"
                self._same(case, case.build().saved(), side, self._backend, optimize=True)
                self._has_run_on_backend = True
        if op.unique:
            return
        if op.commutative:
            with checking("swapping the inputs", case):
                self._check_commutative(case)
        if self._is_data_parallel and not op.has_compute:
            with checking("reordering the elements", case):
                self._check_data_parallel(case)

    def _audit(self, case: Case) -> None:
        program = self._reference.program(case)
        program.run(case.feeds, hook=KernelAudit(program.executor, self._op))

    def _same(
        self,
        case: Case,
        function: rt.Function,
        side: str,
        backend: str | None = None,
        *,
        optimize: bool = False,
    ) -> None:
        program = rt.compile(function, backend or self._reference.backend, optimize)
        found = program.run({n: a for n, a in case.feeds.items() if n in program.inputs})
        if not found and self._reference(case):
            raise Fault(f"no result is left {side}")
        if not self._op.unique:
            sides = (side, "as the op was built")
            require_same(found, self._reference(case), sides, case, self._reference)

    def _check_lowering(self, case: Case) -> None:
        graph = case.build()
        function, node = graph.saved(), graph.root
        if node.has_lowering and type(node) in cases_for(
            function.opsets.values(), self._reference.backend
        ):
            lower(function, lambda each: each is node)
            found = rt.compile(function, self._reference.backend, optimize=False).run(case.feeds)
            if not self._op.unique:
                sides = ("by the lowering", "by the kernel")
                require_same(found, self._reference(case), sides, case, self._reference)

    def _check_commutative(self, case: Case) -> None:
        call = case.calls[0]
        a, b = (each.name for each in self._op.inputs[:2])
        inputs = {**call.inputs, a: call.inputs[b], b: call.inputs[a]}
        swapped = replace(case, calls=(call._replace(inputs=inputs),))
        sides = ("with the inputs swapped, as `commutative` allows", "without")
        require_same(self._reference(swapped), self._reference(case), sides, case, self._reference)

    def _check_data_parallel(self, case: Case) -> None:
        """Picking elements of the inputs at random must pick the same ones of the results."""
        results = self._reference(case)
        shapes = {a.shape for a in (*results.values(), *case.arrays.values()) if a.size != 1}
        if len(shapes) != 1 or any(a.size <= 1 for a in results.values()):
            return
        size = next(iter(results.values())).size
        picks = np.array([self._rng.randrange(size) for _ in range(size)]).reshape(shapes.pop())
        moved = {name: a.reshape(-1)[picks] for name, a in case.arrays.items() if a.size != 1}
        expected = {name: a.reshape(-1)[picks] for name, a in results.items()}
        sides = ("among other neighbours", "before, so the op is not `data_parallel`")
        require_same(self._reference(case.holding(moved)), expected, sides, case)


def _check_expected(name: str, results: Arrays, data: object, case: Case) -> None:
    found = results[name]
    if isinstance(data, RandomTensor):
        wanted = rt.TensorType(data.dtype or found.dtype, data.shape)
        if type_of(found) != wanted:
            raise Fault(f"{name} is {type_of(found)}, but the example expects {wanted}")
        return
    expected = np.array(data, np.float64 if found.dtype in FLOAT else None)
    # Nested lists cannot show the axes after an empty one.
    shape = found.shape[: expected.ndim] if not expected.size else found.shape
    if shape != expected.shape:
        shapes = f"{list(found.shape)}, but the example expects {list(expected.shape)}"
        raise Fault(f"the shape of {name} is {shapes}")
    if expected.size:
        relative = max(tolerance(found, *case.arrays.values()), 1e-5) * (found.dtype in FLOAT)
        if (wrong := differing(found, expected, relative)).any():
            label, index = element(name, wrong)
            raise Fault(f"{label} is {found[index]!s}, but the example expects {expected[index]}")
