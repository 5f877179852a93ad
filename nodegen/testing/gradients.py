"""Checks gradients against finite differences."""

from collections.abc import Callable
from dataclasses import replace
from random import Random

import numpy as np

import nodegen_runtime as rt
from nodegen.model import NodeDef
from nodegen.testing import edges
from nodegen.testing.cases import Case, Graph, Leaf, gradient_name, items_of, known_shape, total
from nodegen.testing.compare import Arrays, require_same
from nodegen.testing.data import all_finite, random_array, type_of
from nodegen.testing.findings import Fault, checking
from nodegen.testing.kernels import KernelAudit
from nodegen.testing.precision import widened
from nodegen.testing.running import Engine
from nodegen.testing.shrinking import examine, fault_of
from nodegen_ops import GraphBuilder
from nodegen_runtime.tensor import FLOAT

# The step and the relative error that is allowed, by the coarsest type in the case.
_PRECISIONS = {"float32": (4e-3, 2e-2), "float64": (1e-6, 1e-4)}
_PROBES = 6
_SECOND_OPINIONS = 8
_WHAT = "the gradient"


class GradientCheck:
    """Checks one op's gradient on many cases, and remembers which inputs it has covered."""

    def __init__(self, op: NodeDef, rng: Random, reference: Engine) -> None:
        self._op, self._rng, self._reference = op, rng, reference
        self._reasons: dict[str, str] = {}
        self._covered: set[str] = set()

    def unchecked(self) -> list[str]:
        inputs: dict[str, list[str]] = {}
        for name, reason in self._reasons.items():
            if name not in self._covered:
                inputs.setdefault(reason, []).append(name)
        return [f"the gradient of {', '.join(names)}: {why}" for why, names in inputs.items()]

    def weighted(self, case: Case) -> Case | None:
        """The case that is about this one's gradients, if it has any."""
        with checking(_WHAT, case):
            graph = case.build()
            varied = tuple(self._differentiable(case, graph))
        weights = {
            name: random_array(
                Leaf(rt.TensorType(value.dtype, known_shape(value)), (0.5, 2)), self._rng
            )
            for name, value in graph.results.items()
            if value.dtype in FLOAT
        }
        return replace(case, weights=weights, varied=varied) if varied else None

    def run(self, case: Case) -> None:
        """Take a weighted case that is known to run."""
        if not examine(_WHAT, self._analytic, case):
            return
        if self._op.surrogate_gradient:
            self._reasons.update(dict.fromkeys(_fields(case), "it is a surrogate"))
            return
        wide = widened(case)
        # One draw can land among jumps that are closer together than the step, as a remainder's
        # are near zero. A real fault shows again on other elements.
        suspect = self._failing_draw(wide)
        if suspect and any(self._failing_draw(wide) for _ in range(_SECOND_OPINIONS)):
            examine(_WHAT, self._compare, suspect)
        if _has_usual_numbers(wide):
            for _, variant in edges.variants(wide, (edges.zeros, edges.ties), self._rng):
                if self._reference.takes(variant.without_weights):
                    examine(_WHAT, self._compare_at_special_points, variant)

    def _failing_draw(self, case: Case) -> Case | None:
        """Draw the floats again, away from round numbers."""
        kept = {name: a for name, a in case.arrays.items() if a.dtype not in FLOAT}
        with checking(_WHAT, case):
            runs = self._reference.workable(replace(case.without_weights, arrays=kept), self._rng)
            found = next((drawn for drawn, results in runs if all_finite(results.values())), None)
        drawn = found and case.holding(found.arrays)
        return drawn if drawn and fault_of(_WHAT, self._compare, drawn) else None

    def _differentiable(self, case: Case, graph: Graph) -> list[str]:
        """The float leaves that have a gradient."""
        results = [value for value in graph.root.results if value.dtype in FLOAT]
        wanted = []
        for name, entry in case.calls[0].inputs.items():
            leaves = [leaf for leaf in items_of(entry) if case.leaves[leaf].type.dtype in FLOAT]
            if leaves and results:
                reason = _obstacle(graph, name, results, graph.values[leaves[0]])
                usual = "no draw was finite and smooth; give it a `domain`"
                self._reasons.setdefault(name, reason or usual)
                wanted += [] if reason else leaves
        return wanted

    def _analytic(self, case: Case) -> Arrays:
        program = self._reference.program(case)
        grads = program.run(case.feeds, hook=KernelAudit(program.executor, self._op))
        for name in case.varied:
            if (found := type_of(grads[gradient_name(name)])) != case.leaves[name].type:
                raise Fault(f"the gradient of {name}: {case.leaves[name].type} is {found}")
        return grads

    def _compare_at_special_points(self, case: Case) -> None:
        """At zeros and ties a gradient is finite, is the slope if there is one, and is fair."""
        if not all_finite(self._reference(case.without_weights).values()):
            return
        self._compare(case, is_special=True)
        if self._op.commutative:
            grads = self._reference(case)
            sides = ("with the inputs swapped, so ties do not share it", "without")
            require_same(self._reference(case.swapped()), grads, sides, case)

    def _compare(self, case: Case, *, is_special: bool = False) -> None:
        grads, plain, weights = self._analytic(case), case.without_weights, case.weights
        dtypes = {a.dtype.name for a in (*case.arrays.values(), *weights.values())}
        if dtypes & {"float16", "bfloat16"}:
            self._reasons |= dict.fromkeys(_fields(case), "16-bit floats are too coarse")
            return
        step, allowed = _PRECISIONS["float32" if "float32" in dtypes else "float64"]
        program, rounding = self._reference.program(plain), 1e-7 if "float32" in dtypes else 1e-15
        feeds, results = case.feeds, self._reference(plain)
        scale = sum(float(np.abs(results[n] * w).sum()) for n, w in weights.items())
        noise = 8 * rounding * scale / step

        def slope(name: str, at: int, step: float) -> float:
            """The one-sided difference quotient of the loss."""
            moved = case.arrays[name].copy()
            moved.flat[at] += step
            try:
                after = program.run({**feeds, name: moved})
            except rt.RunError:
                return np.nan
            if any(after[name].shape != results[name].shape for name in weights):
                return np.nan
            with np.errstate(all="ignore"):
                change = sum(((after[n] - results[n]) * w).sum() for n, w in weights.items())
                return float(change / (moved.flat[at] - case.arrays[name].flat[at]))

        for name, field in zip(case.varied, _fields(case), strict=True):
            grad = grads[gradient_name(name)]
            # The same elements each time, so that a failure repeats while its case is shrunk.
            picker = Random(case.arrays[name].tobytes()[:64])
            for at in picker.sample(range(grad.size), min(grad.size, _PROBES)):
                found = float(grad.flat[at])
                agrees, right = _judge(found, (name, at), slope, step, allowed, noise, is_special)
                if agrees:
                    self._covered.add(field)
                elif right is not None:
                    index = [int(i) for i in np.unravel_index(at, grad.shape)]
                    raise Fault(
                        f"the gradient of {name}{index or ''} is {found:.6g}, but finite"
                        f" differences give {right:.6g}, for a weighted sum of the results"
                    )


def _fields(case: Case) -> list[str]:
    """The input that each varied leaf is given to."""
    return [leaf.partition("[")[0] for leaf in case.varied]


def _has_usual_numbers(case: Case) -> bool:
    """Whether the float members are defaults or examples', and so keep the op's kinks apart."""
    op, _, members = case.calls[0]
    return all(
        members[member.name] in (member.default, *(e.given.get(member.name) for e in op.examples))
        for member in op.members
        if member.type in ("float", "floats")
    )


def _judge(
    found: float,
    place: tuple[str, int],
    slope: Callable[[str, int, float], float],
    step: float,
    allowed: float,
    noise: float,
    is_special: bool,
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
    if not np.isfinite(slopes).all():
        return False, None
    if not np.isfinite(found):
        # At a kink each side has one slope. At a jump or a pole the quotients grow without end.
        sides = max(float(np.ptp(slopes[0::2])), float(np.ptp(slopes[1::2])))
        is_steady = sides <= 0.1 * float(np.abs(slopes).max()) + 10 * margin
        # A formula may be 0 / 0 where the op is constant, as a deviation of one element is.
        is_degenerate = max(map(abs, slopes)) <= margin and not is_special
        return False, expected if is_steady and not is_degenerate else None
    doubt = float(np.ptp(slopes))
    if abs(found - expected) <= margin + 4 * doubt or (is_special and doubt > margin):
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
        g.gradients(total(g, results), [value])
    except rt.GraphError as error:
        kind, found, _ = str(error).partition(" has no gradient")
        if not found:
            raise
        return f"its lowering uses {kind}, which has none"
    return ""
