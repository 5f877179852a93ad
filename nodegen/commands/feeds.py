"""Makes the inputs of a run, from the user's arrays and from random numbers."""

import sys
from collections.abc import Mapping

import numpy as np

import nodegen_runtime as rt
from nodegen.commands.arrays import stored_dtype
from nodegen.diagnostics import CommandError
from nodegen_runtime.execution.feeds import read_sizes
from nodegen_runtime.sizes.holders import dims_in, resolved
from nodegen_runtime.tensor import Array, DType, dtype_max, dtype_min, is_real


def feeds_for(
    inputs: Mapping[str, rt.TensorType],
    given: Mapping[str, Array],
    seed: int | None,
    *,
    whole_bytes: bool = False,
) -> dict[str, Array]:
    """The given arrays, and random ones for the other inputs, which a note names.

    Random integers are 0 or 1, which suits indices and masks. With `whole_bytes`, those of up to
    8 bits cover their range.
    """
    random, feeds = np.random.default_rng(seed or 0), dict(given)
    sizes = _sizes_for(inputs, given)
    if drawn := ", ".join(repr(name) for name in inputs if name not in given):
        print(f"note: random values for {drawn}, from --seed {seed or 0}", file=sys.stderr)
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


def require_inputs(inputs: Mapping[str, rt.TensorType], given: Mapping[str, Array]) -> None:
    """Raise CommandError if an input is not given, since its results could pass for real ones."""
    if missing := [f"{name!r} ({type})" for name, type in inputs.items() if name not in given]:
        unused = ", ".join(repr(name) for name in given if name not in inputs)
        raise CommandError(
            f"error: no --input gives {', '.join(missing)}"
            + (f", and the model reads no {unused}" if unused else "")
            + "; for random values, add --seed 0"
        )


def _sizes_for(inputs: Mapping[str, rt.TensorType], given: Mapping[str, Array]) -> dict[str, int]:
    """The size of each Dim: as a given array has it, or else its example."""
    examples = {name: dim.example for name, dim in dims_in(inputs.values()).items()}
    # An array of another name or rank is left for the run, which says what is wrong with it.
    telling = {n: a for n, a in given.items() if n in inputs and a.ndim == inputs[n].ndim}
    return examples | read_sizes(inputs, telling, {})


def _as_before_storing(array: Array, dtype: DType) -> Array:
    """A file holds some types in wider ones. They are narrowed again if that loses nothing."""
    if array.dtype == dtype or array.dtype != stored_dtype(dtype):
        return array
    with np.errstate(all="ignore"):
        narrowed = array.astype(dtype)
    return (
        narrowed if np.array_equal(narrowed.astype(array.dtype), array, equal_nan=True) else array
    )
