"""Everything that is checked of one op."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from random import Random

import numpy as np

import nodegen_runtime as rt
from nodegen.builders.inheritance import lineage
from nodegen.model import Example, NodeDef, OpSetDef, RandomTensor
from nodegen.testing import edges
from nodegen.testing.agreement import AS_BUILT, Agreement
from nodegen.testing.cases import Call, Case, calls_functions, case_of, labelled
from nodegen.testing.compare import Arrays, differing, element, require_same, tolerance
from nodegen.testing.data import filled, type_of
from nodegen.testing.draws import Drawer, example_arrays, example_draft
from nodegen.testing.exports import ExportCheck
from nodegen.testing.findings import Fault, Outcome, Refusal, checking
from nodegen.testing.gradients import GradientCheck
from nodegen.testing.kernels import KernelAudit
from nodegen.testing.nodes import check_identity, check_refusals, saved_and_loaded
from nodegen.testing.running import Engine, compiled, results_of
from nodegen.testing.shrinking import examine
from nodegen.testing.sizes import enlarged, long_cases, own_draws
from nodegen_ops import GraphBuilder
from nodegen_runtime.tensor import FLOAT, is_real

_ROUND_TRIPS = 4


class OpCheck:
    """All checks of one op. `run` raises a Fault, or returns what it could not check.

    With a backend, an op of another package is only compared on that backend.
    """

    def __init__(self, opset: OpSetDef, op: NodeDef, rng: Random, backend: str | None) -> None:
        self._package, self._op, self._rng = opset.name, op, rng
        self._activations = opset.namespace.activations
        cases = [case for each in lineage([opset]) for case in each.cases]
        cases = [case for case in cases if case.node.package == op.package]
        own = [case for case in cases if case.node.name == op.name]
        self._is_data_parallel = op.data_parallel or any(
            case.instr.data_parallel for case in own if case.instr
        )
        self._backend = None if op.backend else backend
        self._is_inherited = op.package != opset.name and self._backend is not None
        self._reference = Engine(op.backend)
        with_gradient = own + [case for case in cases if case.node.forward == op.name]
        self._agreement = Agreement(
            op, with_gradient, rng, self._reference, self._backend, self._is_inherited
        )
        self._gradients = GradientCheck(op, rng, self._reference)

    def run(self, draws: int, *, large: bool = False) -> Outcome:
        op, rng = self._op, self._rng
        cases = [self._example(example) for example in op.examples]
        drawer = Drawer(self._package, op, rng)
        drawn = [case_of(self._package, op, draft) for draft in drawer.drafts(draws)]
        # Small cases go first, so that a fault is shown on one.
        for case in sorted(drawn, key=lambda case: case.size):
            with suppress(Refusal), checking("compiling a call that the spec allows", case):
                workable = next(self._reference.workable(case, rng), None)
                cases += [workable[0]] if workable else []
        unchecked = self._check_all(cases, draws, large)

        if not op.examples:
            unchecked.append("its values: it has no example")
        if not drawn:
            unchecked.append(f"random calls: none was valid ({drawer.refusal})")
        elif len(cases) == len(op.examples):
            unchecked.append("random calls: all were refused when compiled or run; try a `domain`")
        if op.unique:
            unchecked.append("the results of random calls: `unique` leaves them unspecified")
        has_run = any(_has_elements(case) for case in cases) or bool(op.examples)
        if self._is_inherited:
            has_run = self._agreement.has_run_on_backend
        backends = [self._backend] if self._agreement.has_run_on_backend else []
        return Outcome(unchecked, has_run, backends)

    def _check_all(self, cases: list[Case], draws: int, large: bool) -> list[str]:
        for case, other in zip(cases, cases[1:] + cases[:1], strict=True):
            if not self._is_inherited:
                self._check_traits(case, other)
            self._agreement.run(self._partly_read(case), (edges.ordinary,))
        # The gradients and the edges go last, since most faults of the op would spoil them too.
        for case in () if self._is_inherited else self._weighted(cases):
            self._gradients.run(case)
        nonempty = [case for case in cases if _has_elements(case)]
        for case in _of_each_dtype(nonempty, max(draws // 10, 1), self._rng):
            # Sums of float64 have no wider type, so whether they overflow depends on their order.
            is_widest = any(leaf.type.dtype == "float64" for leaf in case.leaves.values())
            has_one_order = edges.has_one_order(case) and (self._op.data_parallel or not is_widest)
            huge = (edges.huge,) if self._backend and has_one_order else ()
            self._agreement.run(case, (*edges.EDGES, *huge))
            for weighted in self._weighted([case]):
                self._agreement.run(weighted, (edges.ordinary, *edges.EDGES))
        # A long axis would only call the example's function more often, or unroll it as often.
        if not calls_functions(self._op):
            self._check_sizes(nonempty, draws, large)

        unchecked = [] if self._is_inherited else self._gradients.unchecked() + self._write(cases)
        if self._backend and not self._agreement.has_run_on_backend:
            unchecked.append(f"backend {self._backend!r}: it refused every case")
        return unchecked

    def _weighted(self, cases: list[Case]) -> list[Case]:
        if self._op.unique or self._op.side_effects:
            return []
        return [weighted for case in cases if (weighted := self._gradients.weighted(case))]

    def _partly_read(self, case: Case) -> Case:
        """Results that nothing reads are where optional outputs get dropped."""
        names = list(case.build().results)
        return replace(case, only=self._rng.choice([None, *names])) if len(names) > 1 else case

    def _check_sizes(self, cases: list[Case], draws: int, large: bool) -> None:
        rng = self._rng
        # The gradient of an element-wise op has a sum only where an input is broadcast.
        count = len(self._op.inputs) if self._is_data_parallel else -(-draws // 3)

        def takes(case: Case) -> bool:
            return all(map(self._reference.takes, [case, *self._weighted([case])]))

        for case in long_cases(cases, count, rng, takes):
            styles = (edges.even, rng.choice([edges.clustered, edges.ties]))
            with own_draws(rng):
                for each in (case, *self._weighted([case])):
                    self._agreement.run(each, styles)
        for case in rng.choices(cases, k=draws) if large and cases else ():
            big = enlarged(case, rng)
            integers = {name: a for name, a in big.arrays.items() if a.dtype not in FLOAT}
            big = filled(replace(big, arrays=integers), rng)
            if self._reference.takes(big):
                self._agreement.run(big, (edges.ordinary,))

    def _write(self, cases: list[Case]) -> list[str]:
        """Save and export some cases."""
        if not find_spec("onnx"):
            return ["saving, loading and export: the onnx extra is not installed"]
        others = self._rng.sample(cases[1:], min(len(cases[1:]), _ROUND_TRIPS - 1))
        for case in cases[:1] + others if self._op.serialize else ():
            examine("saving and loading", self._check_saved, case)
        exports = ExportCheck(self._reference, is_unique=self._op.unique)
        for case in cases:
            examine("the export", exports.run, case)
        return exports.unchecked()

    def _example(self, example: Example) -> Case:
        op = self._op
        try:
            given = example_arrays(op, example.given, example.types, self._rng)
        except ValueError as error:
            raise Fault(f"{error}; choose a dtype with `types`", example.at) from None
        arrays = dict(pair for name, entry in given.items() for pair in labelled(name, entry))
        case = case_of(self._package, op, example_draft(op, example.given, given)).holding(arrays)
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

    def _check_traits(self, case: Case, other: Case) -> None:
        op = self._op
        with checking("building the node", case):
            check_refusals(case)
            check_identity(case, other)
        examine("running the op", self._audit, case)
        if op.unique:
            return
        if op.commutative:
            examine("swapping the inputs", self._check_commutative, case)
        if self._is_data_parallel and not op.has_compute:
            examine("reordering the elements", self._check_data_parallel, case)
        if op.fused_activation and len(op.results) == 1 and not op.results[0].variadic:
            for name in self._activations:
                examine("the fused activation", partial(self._check_activation, name), case)

    def _audit(self, case: Case) -> None:
        program = self._reference.program(case)
        program.run(case.feeds, hook=KernelAudit(program.executor, self._op))

    def _check_saved(self, case: Case) -> None:
        found = results_of(compiled(saved_and_loaded(case), self._reference.backend), case)
        if not self._op.unique:
            sides = ("once saved and loaded", AS_BUILT)
            require_same(found, self._reference(case), sides, case, self._reference)

    def _check_commutative(self, case: Case) -> None:
        sides = ("with the inputs swapped, as `commutative` allows", "without")
        found = self._reference(case.swapped())
        require_same(found, self._reference(case), sides, case, self._reference)

    def _check_activation(self, name: str, case: Case) -> None:
        """The op with an activation fused must give what the activation after it does."""
        (call,), activation = case.calls, self._activations[name]
        arguments = {"min": -0.5, "max": 0.75, "alpha": 0.25}
        members = {member.name: arguments[member.name] for member in activation.members}

        def with_activation(name: str, *args: float) -> Call:
            fused = {"fused_activation": name, "fused_activation_args": args}
            return call._replace(members={**call.members, **fused})

        def apart(plain: Case) -> rt.Function:
            graph = plain.build()
            g = GraphBuilder(graph.g.function)
            for label, value in graph.results.items():
                g.save(label, getattr(g, name)(value, **members))
            return g.function

        fused = replace(case, calls=(with_activation(name, *members.values()),))
        plain = replace(case, calls=(with_activation("none"),))
        graph = fused.try_build()
        if graph is None or graph.root.results[0].dtype not in FLOAT or not plain.try_build():
            return
        if self._reference.takes(fused):
            reference = Engine(self._op.backend, function_of=apart)
            sides = (f"with {name} fused", f"with {name} after it")
            require_same(self._reference(fused), reference(plain), sides, plain, reference)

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


def _of_each_dtype(cases: list[Case], count: int, rng: Random) -> list[Case]:
    """The examples' and the draws' element types, each in up to `count` of its larger cases."""
    groups: dict[object, list[Case]] = {}
    for case in sorted(cases, key=lambda case: -case.size * rng.uniform(0.2, 1)):
        dtypes = [leaf.type.dtype for leaf in case.leaves.values()]
        # Each case of an enum may well be a formula of its own.
        op, _, members = case.calls[0]
        modes = [members[member.name] for member in op.members if member.type == "enum"]
        groups.setdefault((*dtypes[:1], *modes[:1]), []).append(case)
    return [case for group in groups.values() for case in group[:count]]


def _has_elements(case: Case) -> bool:
    return all(leaf.type.size for leaf in case.leaves.values())


def _check_expected(name: str, results: Arrays, data: object, case: Case) -> None:
    found = results[name]
    if isinstance(data, RandomTensor):
        wanted = rt.TensorType(data.dtype or found.dtype, data.shape)
        if type_of(found) != wanted:
            raise Fault(f"{name} is {type_of(found)}, but the example expects {wanted}")
        return
    expected = np.array(data, np.float64 if is_real(found.dtype) else None)
    # Nested lists cannot show the axes after an empty one.
    shape = found.shape[: expected.ndim] if not expected.size else found.shape
    if shape != expected.shape:
        shapes = f"{list(found.shape)}, but the example expects {list(expected.shape)}"
        raise Fault(f"the shape of {name} is {shapes}")
    if expected.size:
        relative = max(tolerance(found, *case.arrays.values()), 1e-5) if found.dtype in FLOAT else 0
        if (wrong := differing(found, expected, relative)).any():
            label, index = element(name, wrong)
            raise Fault(f"{label} is {found[index]!s}, but the example expects {expected[index]}")
