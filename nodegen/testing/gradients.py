"""Checks gradients against finite differences."""

from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from random import Random

import numpy as np

import nodegen_runtime as rt
from nodegen.model import NodeDef
from nodegen.testing.cases import Case, Graph, Leaf, items_of
from nodegen.testing.compare import Arrays
from nodegen.testing.data import all_finite, random_array
from nodegen.testing.findings import Fault, checking
from nodegen.testing.kernels import KernelAudit
from nodegen.testing.running import Reference
from nodegen_ops import GraphBuilder
from nodegen_runtime.tensor import FLOAT, Array

# The step and the relative error that is allowed, by the coarsest type in the case.
_PRECISIONS = {"float32": (4e-3, 2e-2), "float64": (1e-6, 1e-4)}
_PROBES = 6
_SECOND_OPINIONS = 8


class GradientCheck:
    """Checks one op's gradient on many cases, and remembers which inputs it has covered."""

    def __init__(self, op: NodeDef, rng: Random) -> None:
        self._op, self._rng, self._reference = op, rng, Reference(op.backend)
        self._reasons: dict[str, str] = {}
        self._covered: set[str] = set()

    def unchecked(self) -> list[str]:
        inputs: dict[str, list[str]] = {}
        for name, reason in self._reasons.items():
            if name not in self._covered:
                inputs.setdefault(reason, []).append(name)
        return [f"the gradient of {', '.join(names)}: {why}" for why, names in inputs.items()]

    def run(self, case: Case) -> None:
        """Take a case that is known to run. Its floats are drawn again, away from round numbers."""
        with checking("the gradient", case):
            wanted = self._differentiable(case)
            if not wanted:
                return
            if self._op.surrogate_gradient:
                self._analytic(case, wanted, self._weights(self._reference(case)))
                self._reasons.update(dict.fromkeys(wanted.values(), "it is a surrogate"))
                return
            kept = {name: a for name, a in case.arrays.items() if a.dtype not in FLOAT}
            wide = self._widened(replace(case, arrays=kept))
            if wide.leaves != case.leaves:
                self._analytic(case, wanted, self._weights(self._reference(case)))
        # One draw can land among jumps that are closer together than the step, as a remainder's
        # are near zero. A real fault shows again on other elements.
        fault = self._attempt(wide, wanted)
        if fault and any(self._attempt(wide, wanted) for _ in range(_SECOND_OPINIONS)):
            raise fault

    def _attempt(self, case: Case, wanted: dict[str, str]) -> Fault | None:
        with checking("the gradient", case):
            runs = self._reference.workable(case, self._rng)
            found = next((run for run in runs if all_finite(run[1].values())), None)
        try:
            if found is not None:
                weights = self._weights(found[1])
                shown = replace(found[0], weights=weights, varied=tuple(wanted))
                with checking("the gradient", shown):
                    self._compare(*found, wanted, weights)
        except Fault as fault:
            return fault
        return None

    def _differentiable(self, case: Case) -> dict[str, str]:
        """The float leaves that have a gradient, each with its input's name."""
        graph = case.build()
        results = [value for value in graph.root.results if value.dtype in FLOAT]
        wanted: dict[str, str] = {}
        for name, entry in case.calls[0].inputs.items():
            leaves = [leaf for leaf in items_of(entry) if case.leaves[leaf].type.dtype in FLOAT]
            if leaves and results:
                reason = _obstacle(graph, name, results, graph.values[leaves[0]])
                self._reasons[name] = reason or "no draw was finite and smooth; give it a `domain`"
                wanted |= {} if reason else dict.fromkeys(leaves, name)
        return wanted

    def _widened(self, case: Case) -> Case:
        """The case in the most precise float type that the op takes."""
        call = case.calls[0]
        for dtype in ("float64", "float32"):
            leaves = {
                name: leaf._replace(type=rt.TensorType(dtype, leaf.type.shape))
                for each in self._op.inputs
                for name in items_of(call.inputs[each.name])
                if (leaf := case.leaves[name]).type.dtype in FLOAT
                and dtype in self._op.dtypes(each.dtype)
            }
            members = dict(call.members)
            for member in self._op.members:
                if member.type == "dtype" and "float" in members[member.name]:
                    members[member.name] = dtype
                elif member.type == "type" and "float" in members[member.name][0]:
                    members[member.name] = dtype, members[member.name][1]
            calls = (call._replace(members=members),)
            wide = replace(case, calls=calls, leaves={**case.leaves, **leaves})
            try:
                wide.build()
            except rt.GraphError:
                continue
            return wide
        return case

    def _weights(self, results: Arrays) -> dict[str, Array]:
        return {
            name: random_array(Leaf(rt.TensorType(a.dtype, a.shape), (0.5, 2)), self._rng)
            for name, a in results.items()
            if a.dtype in FLOAT
        }

    def _analytic(self, case: Case, wanted: dict[str, str], weights: Arrays) -> Arrays:
        graph = case.build()
        g = GraphBuilder(graph.g.function)
        terms = [g.mul(graph.results[name], g.constant(name, w)) for name, w in weights.items()]
        grads = g.gradients(_total(g, terms), [graph.values[name] for name in wanted])
        for name, grad in zip(wanted, grads, strict=True):
            if grad.type != case.leaves[name].type:
                raise Fault(f"the gradient of {name}: {case.leaves[name].type} is {grad.type}")
            g.save(f"d {name}", grad)
        program = rt.compile(g.function, self._reference.backend, optimize=False)
        return program.run(case.feeds, hook=KernelAudit(program.executor, self._op))

    def _compare(
        self, case: Case, results: Arrays, wanted: dict[str, str], weights: Arrays
    ) -> None:
        grads = self._analytic(case, wanted, weights)
        dtypes = {a.dtype.name for a in (*case.arrays.values(), *weights.values())}
        if dtypes & {"float16", "bfloat16"}:
            self._reasons |= dict.fromkeys(wanted.values(), "16-bit floats are too coarse")
            return
        step, allowed = _PRECISIONS["float32" if "float32" in dtypes else "float64"]
        program, rounding = self._reference.program(case), 1e-7 if "float32" in dtypes else 1e-15
        scale = sum(float(np.abs(results[n] * w).sum()) for n, w in weights.items())
        noise = 8 * rounding * scale / step

        def slope(name: str, at: int, step: float) -> float:
            """The one-sided difference quotient of the loss."""
            moved = case.arrays[name].copy()
            moved.flat[at] += step
            try:
                after = program.run({**case.feeds, name: moved})
            except rt.RunError:
                return np.nan
            with np.errstate(all="ignore"):
                change = sum(((after[n] - results[n]) * w).sum() for n, w in weights.items())
                return float(change / (moved.flat[at] - case.arrays[name].flat[at]))

        for name, field in wanted.items():
            grad = grads[f"d {name}"]
            for at in self._rng.sample(range(grad.size), min(grad.size, _PROBES)):
                found = float(grad.flat[at])
                agrees, expected = _judge(found, (name, at), slope, step, allowed, noise)
                if agrees:
                    self._covered.add(field)
                elif expected is not None:
                    index = [int(i) for i in np.unravel_index(at, grad.shape)]
                    raise Fault(
                        f"the gradient of {name}{index or ''} is {found:.6g}, but finite"
                        f" differences give {expected:.6g}, for a weighted sum of the results"
                    )


def _judge(
    found: float,
    place: tuple[str, int],
    slope: Callable[[str, int, float], float],
    step: float,
    allowed: float,
    noise: float,
) -> tuple[bool, float | None]:
    """Whether a derivative is right; if not, the right one, or None at a kink or a jump."""
    slopes = [slope(*place, step), slope(*place, -step)]
    expected = (slopes[0] + slopes[1]) / 2
    margin = allowed * (abs(expected) + 0.1) + noise
    if not np.isfinite(expected):
        return False, None
    if abs(found - expected) <= margin:
        return True, expected
    slopes += [slope(*place, factor * step) for factor in (3, -3, 0.3, -0.3)]
    doubt = float(np.ptp(slopes))
    # A formula may be 0 / 0 where the op is constant, as a deviation of one element is.
    is_degenerate = not np.isfinite(found) and abs(expected) <= margin
    if is_degenerate or not np.isfinite(doubt) or abs(found - expected) <= margin + 4 * doubt:
        return False, None
    return False, expected


def _obstacle(graph: Graph, name: str, results: list[rt.Value], value: rt.Value) -> str:
    """Why an input cannot be differentiated, or nothing."""
    node = graph.root
    if not hasattr(graph.g, "gradients"):
        return "the op set does not extend the standard one"
    if node.gradient_node is not None:
        has_one = any(field.gradient_of == name for field in node.gradient_node.result_fields)
        return "" if has_one else "the spec gives none"
    if not node.has_lowering:
        return "the spec gives none"
    g = GraphBuilder(graph.g.function)
    try:
        g.gradients(_total(g, results), [value])
    except rt.GraphError as error:
        kind, found, _ = str(error).partition(" has no gradient")
        if not found:
            raise
        return f"its lowering uses {kind}, which has none"
    return ""


def _total(g: GraphBuilder, values: list[rt.Value]) -> rt.Value:
    """The sum of all elements of some float values, in the widest of their types."""
    sums = [g.sum(value, range(value.ndim)) for value in values]
    dtype = max((value.dtype for value in values), key=lambda each: each.itemsize)
    return reduce(g.add, [s if s.dtype == dtype else g.convert_to(s, dtype) for s in sums])
