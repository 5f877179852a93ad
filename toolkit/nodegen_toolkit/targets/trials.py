"""Small quantized layers, which are offered to a device to learn what it takes."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NamedTuple

import numpy as np

import nodegen_ops as ops
import nodegen_runtime as rt
from nodegen_runtime.tensor import DType, dtype_min
from nodegen_toolkit.targets.borders import is_free
from nodegen_toolkit.targets.compiler.network.passes import COSTS, RESIDENCY

FORMS = ("matrix product", "convolution")
SIGNS, PARTITION = "signs", "partition"
"""The names of two passes of an accelerator."""
_CHANNELS = 32
_PRODUCTS = ("MatMul", "FullyConnected", "Convolution")


class Levels(NamedTuple):
    """The kind of quantization that is tried."""

    activations: DType
    weights: DType
    has_zero_points: bool = True
    per_channel: bool = True
    in_powers_of_two: bool = False


class Outcome(NamedTuple):
    """Whether all of a trial's arithmetic runs on the device, and whether its product does."""

    whole: bool
    product: bool


class _Decided(Exception):
    """Ends a compilation once its nodes are shared out."""


def compile_until_partition(
    function: rt.Function,
    device: rt.Backend,
    observer: Callable[[str, rt.Function], None],
    skip: Iterable[str],
    optimize: bool = True,
) -> None:
    """Show the graph to an observer after each pass, of which `PARTITION` is the last."""

    def observe(stage: str, graph: rt.Function | rt.IRFunction) -> None:
        if isinstance(graph, rt.Function):
            observer(stage, graph)
            if stage == PARTITION:
                raise _Decided

    with suppress(_Decided):
        rt.compile(function, device, optimize, observer=observe, skip=skip)


class Trial:
    """A function from levels to levels: one of `FORMS` with a bias, or the "sum" of two tensors.

    It has the op sets of `like`. Unless it `rounds`, it gives floats.
    """

    def __init__(self, like: rt.Function, levels: Levels, form: str, rounds: bool = True) -> None:
        self.function = rt.Module().create_function("trial")
        self.function.opsets.update(like.opsets)
        self._g, self._levels = ops.GraphBuilder(self.function), levels
        g = self._g
        shape = (1, _CHANNELS, 4, 4) if form == "convolution" else (16, _CHANNELS)
        x, step = self._input("x", shape, 0.3)
        if form == "sum":
            y = g.add(x, self._input("other", shape, 0.7)[0])
        else:
            y = self._product(x, step, form == "convolution")
        g.save("y", g.quantize(y, self._scale(1.9), self._zero(5)) if rounds else y)

    def _scale(self, wanted: object) -> rt.Value:
        scale = np.asarray(wanted, np.float32)
        scale = 2 ** np.ceil(np.log2(scale)) if self._levels.in_powers_of_two else scale
        return self._g.constant("scale", np.asarray(scale))

    def _zero(self, wanted: int) -> rt.Value:
        return self._g.scalar(wanted * self._levels.has_zero_points, self._levels.activations)

    def _input(self, name: str, shape: tuple[int, ...], scale: float) -> tuple[rt.Value, rt.Value]:
        levels, step = self._g.placeholder(name, self._levels.activations, shape), self._scale(
            scale
        )
        return self._g.dequantize(levels, step, self._zero(3)), step

    def _product(self, x: rt.Value, step: rt.Value, is_convolution: bool) -> rt.Value:
        g, dtype, random = self._g, self._levels.weights, np.random.default_rng(0)
        shape = (_CHANNELS, _CHANNELS, *((3, 3) if is_convolution else ()))
        zero = int(dtype_min(dtype)) + 128
        levels = g.constant("weights", (random.integers(-60, 60, shape) + zero).astype(dtype))
        sizes = np.geomspace(0.003, 0.03, _CHANNELS) if self._levels.per_channel else 0.003
        scale = self._scale(sizes)
        sums = g.constant("bias", random.integers(-9999, 9999, _CHANNELS, np.int32))
        (steps,) = rt.evaluate([g.mul(step, scale)])
        bias = g.dequantize(sums, g.constant("steps", steps), 0)
        if is_convolution and scale.ndim:
            scale = g.reshape(scale, [-1, 1, 1, 1])
        weights = g.dequantize(levels, scale, g.scalar(zero, dtype))
        if is_convolution:
            return g.convolution(x, weights, bias, pads=[1] * 4)
        return g.fully_connected(x, weights, bias)

    def on(self, device: rt.Backend, is_on_device: Callable[[rt.Node], bool]) -> Outcome:
        """Compile it for an accelerator, whatever that costs. The host may lay tensors out."""
        on_host: list[str] = []

        def observe(stage: str, graph: rt.Function) -> None:
            if stage == PARTITION:
                working = (e for e in graph.nodes if not (e._is_exact or is_free(e)))
                on_host.extend(each.kind for each in working if not is_on_device(each))

        compile_until_partition(self.function, device, observe, [SIGNS, COSTS, RESIDENCY])
        return Outcome(not on_host, not any(part in e for e in on_host for part in _PRODUCTS))
