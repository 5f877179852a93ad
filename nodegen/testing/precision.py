"""Compares a case in narrow types with the same case in float64."""

from dataclasses import replace

import numpy as np

import nodegen_runtime as rt
from nodegen.spec.schema import FLOATS
from nodegen.testing.cases import Call, Case, Leaf
from nodegen.testing.compare import Arrays, differing, element, spread, tolerance
from nodegen.testing.data import largest
from nodegen.testing.findings import Fault
from nodegen.testing.running import Engine
from nodegen_runtime.tensor import FLOAT, INT, Array

_FLOAT32_NOISE = 2e-6
"""What a few roundings in float32 leave of 1, or of the largest result if that is larger."""
_NOISE_TRIALS = 8
_SHARE_OF_TERMS = 1e-3


def widened(case: Case) -> Case:
    """The case in the most precise types that its ops take, which may be those that it has."""
    is_formula = all(call.op.has_compute for call in case.calls)
    for floats in ("float64", "float32"):
        # Other ops may depend on the width of their integers, as a count of bits does.
        for ints in ("int64", None) if is_formula else (None,):
            wide = _retyped(case, floats, ints)
            graph = wide.try_build()
            if graph is None or (ints and any(v.dtype in INT for v in graph.results.values())):
                continue
            weights = {n: w.astype(graph.results[n].dtype) for n, w in case.weights.items()}
            return replace(wide, weights=weights)
    return case


def _retyped(case: Case, floats: str, ints: str | None) -> Case:
    def wide_leaf(leaf: Leaf) -> Leaf:
        dtype, shape = leaf.type
        if dtype in FLOAT and dtype != "float64":
            return leaf._replace(type=rt.TensorType(floats, shape))
        if dtype in INT and dtype.itemsize < 8 and ints:
            return leaf._replace(type=rt.TensorType(ints, shape))
        return leaf

    # A member that names another float type than the inputs' asks for that very type.
    own = {leaf.type.dtype.name for leaf in case.leaves.values()} & {*FLOATS} or {*FLOATS}

    def wide_call(call: Call) -> Call:
        members = dict(call.members)
        for member in call.op.members:
            if member.type == "dtype" and members[member.name] in own:
                members[member.name] = floats
            elif member.type == "type" and members[member.name][0] in own:
                members[member.name] = floats, members[member.name][1]
        return call._replace(members=members)

    leaves = {name: wide_leaf(leaf) for name, leaf in case.leaves.items()}
    arrays = {name: a.astype(leaves[name].type.dtype) for name, a in case.arrays.items()}
    return replace(case, calls=tuple(map(wide_call, case.calls)), leaves=leaves, arrays=arrays)


def fits(truth: Array, like: Array) -> Array:
    """Where a wide result lies well inside the range of a narrow one's type."""
    return np.asarray(np.abs(truth.astype(np.float64)) < 0.9 * largest(like.dtype))


class Truth:
    """Runs cases in their widest types."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def __call__(self, case: Case) -> Arrays:
        return self._engine(widened(case))

    def require_near(self, found: Arrays, case: Case) -> None:
        """Raise a Fault unless each float in `found` is the wide one but for rounding."""
        wide = widened(case)
        if wide.leaves == case.leaves:
            return
        terms, truths = self._steepness(case), self._engine(wide)
        for name, array in found.items():
            truth = truths[name]
            if array.dtype not in FLOAT or array.shape != truth.shape:
                continue
            counts = fits(truth, array)
            peak = float(np.abs(truth[counts]).max(initial=0))
            relative = tolerance(array, *case.arrays.values())
            # Where all results are small, an error that is small beside 1 may be all of them.
            unit = min(peak, 1)
            slack = _FLOAT32_NOISE * max(peak, terms, 1)
            is_exact = all(call.op.exact for call in case.calls) and not case.weights
            wrong = differing(array, truth, relative, slack, unit) & counts
            if is_exact:
                wrong = differing(array, truth, 0)
            elif wrong.any():
                # A formula may well add a small element to a number of its neighbours' size.
                leeway = slack + spread(name, truth, case, self, least=0.5)
                wrong &= differing(array, truth, relative, leeway, unit)
                if wrong.any() and case.weights and not case.calls[0].op.data_parallel:
                    leeway += self._cancellation(name, array, case)
                    wrong &= differing(array, truth, relative, leeway, unit)
            if wrong.any():
                label, index = element(name, wrong)
                narrow, exact = (_dtypes(each, case, wide) for each in (case, wide))
                if is_exact:
                    raise Fault(
                        f"{label} is {float(array[index])} in {narrow}, but {float(truth[index])}"
                        f" in {exact}, so the op rounds though it is `exact`"
                    )
                raise Fault(
                    f"{label} is {array[index]!s} in {narrow}, but {truth[index]:.6g} in {exact}"
                    "\n  Rewrite the formula so that it keeps its precision. If the op is not meant"
                    " for such elements, give its input a `domain`."
                )

    def _steepness(self, case: Case) -> float:
        """How large a gradient's terms may be, even if it is 0: the results over the inputs."""
        if not case.weights:
            return 1
        results = self._engine(case.without_weights)
        rise = max(np.abs(results[name].astype(float)).max(initial=0) for name in case.weights)
        inputs = [case.arrays[name].astype(float) for name in case.varied]
        runs = [np.ptp(array) for array in inputs if array.size]
        return float(rise / min(filter(None, runs), default=np.inf))

    @np.errstate(all="ignore")
    def _cancellation(self, name: str, found: Array, case: Case) -> Array:
        """The error that rounding leaves in a gradient whose sums cancel, as attention's do.

        It is the noise of the gradient, or that of the wide one scaled to float32. That counts only
        while it is small beside the results times the inputs, which is what the chain rule adds up.
        A formula that cancels larger terms is still at fault.
        """
        wide, generator = widened(case), np.random.default_rng(0)
        truth, results = self._engine(wide)[name], self._engine(wide.without_weights)
        arrays, eps = {each: wide.arrays[each] for each in wide.varied}, np.finfo(truth.dtype).eps
        noise = spread(name, found, case, self._engine)
        for _ in range(_NOISE_TRIALS):
            # A second difference cancels the moves, and leaves what they do to the roundings.
            moves = {n: a * generator.uniform(0, eps**0.6, a.shape) for n, a in arrays.items()}
            steps = [
                wide.holding({n: np.array(a + k * moves[n], a.dtype) for n, a in arrays.items()})
                for k in (1, 2)
            ]
            if all(map(self._engine.takes, steps)):
                near, far = (self._engine(each)[name] for each in steps)
                noise = np.fmax(noise, np.abs(truth - 2 * near + far) / eps * _FLOAT32_NOISE)
        loss = sum(np.abs(results[each] * weights).sum() for each, weights in wide.weights.items())
        peak = max(np.abs(array).max(initial=1) for array in arrays.values())
        return np.asarray(np.fmin(noise, _SHARE_OF_TERMS * loss * peak))


def _dtypes(case: Case, narrow: Case, wide: Case) -> str:
    """The case's types of those leaves that are widened."""
    changed = [name for name in case.leaves if narrow.leaves[name] != wide.leaves[name]]
    return " and ".join(dict.fromkeys(case.leaves[name].type.dtype.name for name in changed))
