"""Serves specs/random.yaml with SplitMix64, whose n-th number needs none of the earlier ones."""

import numpy as np

from nodegen_runtime.tensor import Array, DType, Shape

_STEP = np.uint64(0x9E3779B97F4A7C15)
_DIGITS = {"bfloat16": 8, "float16": 11, "float32": 24, "float64": 53}


def _mixed(words: Array) -> Array:
    words = (words ^ words >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ words >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    mixed: Array = words ^ words >> np.uint64(31)
    return mixed


def uniform(result: Array, next_state: Array, state: Array, *, shape: Shape, dtype: DType) -> None:
    # Mixing the seed keeps the numbers of neighbouring seeds apart.
    counts = state[1:] + np.arange(1, result.size + 1, dtype=np.uint64)
    bits, digits = _mixed(_mixed(state[:1]) + counts * _STEP), _DIGITS[dtype.name]
    result[...] = ((bits >> np.uint64(64 - digits)) * 2.0**-digits).reshape(shape)
    next_state[...] = state + np.array([0, result.size], np.uint64)
