"""Makes the inputs of a run, from the user's arrays and from random numbers."""

from collections.abc import Mapping

import numpy as np

import nodegen_runtime as rt
from nodegen.commands.arrays import stored_dtype
from nodegen_runtime.execution.feeds import read_sizes
from nodegen_runtime.sizes.holders import dims_in, resolved
from nodegen_runtime.tensor import Array, DType, dtype_max, dtype_min, is_real


def feeds_for(
    inputs: Mapping[str, rt.TensorType],
    given: Mapping[str, Array],
    seed: int,
    *,
    whole_bytes: bool = False,
) -> dict[str, Array]:
    """The given arrays, and random ones for the other inputs.

    Random integers are 0 or 1, which suits indices and masks. With `whole_bytes`, those of up to
    8 bits cover their range.
    """
    random, feeds = np.random.default_rng(seed), dict(given)
    sizes = _sizes_for(inputs, given)
    for name, type in inputs.items():
        dtype, shape = resolved(type, sizes)
        if name in feeds:
            feeds[name] = _as_before_storing(feeds[name], dtype)
        elif is_real(dtype):
            feeds[name] = np.asarray(random.standard_normal(shape)).astype(dtype)
        else:
            is_whole = whole_bytes and dtype.itemsize == 1
            least, greatest = (dtype_min(dtype), dtype_max(dtype)) if is_whole else (0, 1)
            feeds[name] = np.asarray(random.integers(least, greatest + 1, shape)).astype(dtype)
    return feeds


def _sizes_for(inputs: Mapping[str, rt.TensorType], given: Mapping[str, Array]) -> dict[str, int]:
    """Each Dim has the size that a given array tells, or else its example."""
    examples = {name: dim.example for name, dim in dims_in(inputs.values()).items()}
    return examples | read_sizes(inputs, telling_sizes(inputs, given), {})


def telling_sizes(
    inputs: Mapping[str, rt.TensorType], given: Mapping[str, Array]
) -> dict[str, Array]:
    """The given arrays that can tell sizes, which are those with an input's name and rank.

    Any other is left for the run, which says what is wrong with it.
    """
    return {
        name: array
        for name, array in given.items()
        if name in inputs and array.ndim == inputs[name].ndim
    }


def _as_before_storing(array: Array, dtype: DType) -> Array:
    """A file holds some types in wider ones. They are narrowed again if that loses nothing."""
    if array.dtype == dtype or array.dtype != stored_dtype(dtype):
        return array
    with np.errstate(all="ignore"):
        narrowed = array.astype(dtype)
    return (
        narrowed if np.array_equal(narrowed.astype(array.dtype), array, equal_nan=True) else array
    )
