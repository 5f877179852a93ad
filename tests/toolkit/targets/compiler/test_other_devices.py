"""Machines of other kinds than those that the compiler was written for."""

import pytest
from ml_dtypes import bfloat16, float8_e4m3fn

from compiled_layers import (
    compiled,
    constant,
    convolution,
    graph,
    host_work,
    numbers,
    product,
    requantized,
    routines,
    shifted,
)
from described_devices import FIXTURES


def values(*shape, dtype):
    """Like `numbers`, also for the narrow floats that NumPy does not count as floats."""
    return numbers(*shape, dtype="float32" if "float" in str(dtype) else dtype).astype(dtype)


def dense(g, x, columns=23, dtype="int8"):
    weights = g.constant("w", values(x.shape[-1], columns, dtype=dtype))
    return product(g, x, weights, (3, 0)) if dtype == "int8" else g.matmul(x, weights)


def filtered(g, x, dtype="int8"):
    """A convolution of 5 channels, with strides and uneven pads."""
    weights, members = values(7, 5, 3, 3, dtype=dtype), {"strides": [2, 2], "pads": [1, 0, 1, 2]}
    if dtype == "int8":
        return convolution(g, x, weights, 3, **members)
    return g.convolution(x, g.constant("w", weights), **members)


def pooled(g, x):
    return g.max_pool(x, [3, 3], [2, 2], [1, 1, 1, 1]).result


def unsigned(g, sums):
    return g.requantize(sums, constant(g, 0.0007, "float32"), constant(g, 100, "uint8"))


def widened(g, x, dtype):
    """A product in a wider type than that of its input and its weights."""
    weights = values(x.shape[-1], 40, dtype=x.dtype).astype(dtype)
    return g.matmul(g.convert_to(x, dtype), g.constant("w", weights))


def narrowed(g, sums):
    level = g.bitwise_right_shift(sums, constant(g, 15, "int64"))
    level = g.maximum(level, constant(g, -32768, "int64"))
    return g.convert_to(g.minimum(level, constant(g, 32767, "int64")), "int16")


def echoed(g, x):
    """A causal convolution along time, with gaps between its taps."""
    return g.relu(convolution(g, x, numbers(4, 3, 3), strides=[2], dilations=[4], pads=[8, 0]))


IMAGE, MATRIX = (1, 5, 7, 6), (5, 20)

# For each device, the type of its inputs, and layers with the shape of their input.
DEVICES = {
    "warp": (
        "float16",
        [
            (lambda g, x: g.relu(dense(g, x, dtype="float16")), (19, 40)),
            (lambda g, x: filtered(g, x, "float16"), IMAGE),
        ],
    ),
    "dot": (
        "int8",
        [
            (lambda g, x: requantized(g, dense(g, x), -5), MATRIX),
            (lambda g, x: requantized(g, filtered(g, x)), IMAGE),
        ],
    ),
    "raster": ("uint8", [(lambda g, x: unsigned(g, filtered(g, x)), IMAGE), (pooled, IMAGE)]),
    "crossbar": ("uint8", [(lambda g, x: unsigned(g, dense(g, x, 70)), (3, 150))]),
    "strider": ("float64", [(lambda g, x: dense(g, x, 70, "float64"), (3, 4))]),
    "dsp": ("int16", [(lambda g, x: narrowed(g, widened(g, x, "int64")), (3, 4))]),
    "outer": ("int8", [(lambda g, x: shifted(g, dense(g, x, 40)), (11, 20))]),
    "quads": ("uint8", [(dense, (19, 70))]),
    "pooler": (bfloat16, [(pooled, IMAGE)]),
    "sonar": ("int8", [(echoed, (1, 3, 90))]),
    "octet": (
        float8_e4m3fn,
        [(lambda g, x: g.convert_to(widened(g, x, "float32"), bfloat16), (11, 20))],
    ),
    "banks": (bfloat16, [(lambda g, x: dense(g, x, dtype=bfloat16), MATRIX)]),
}


@pytest.mark.parametrize("device", DEVICES)
def test_layers_run_whole_on_the_device_and_are_exact(make_pack, device):
    package = make_pack(f"other_{device}", (FIXTURES / f"{device}.yaml").read_text())
    dtype, layers = DEVICES[device]
    for build, shape in layers:
        program = compiled(package, *graph(build, values(*shape, dtype=dtype)))
        assert len(routines(program)) == 1 and host_work(program) == []
