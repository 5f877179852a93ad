"""Serves specs/normalization.yaml."""

import numpy as np

from nodegen_runtime.ops.numerics import widened
from nodegen_runtime.tensor import Array


def _shifted(result: Array, input: Array, axis: int) -> Array:
    """The input less its maximum: in `result`, unless that is too narrow to work in."""
    wide = widened(input)
    top = wide.max(axis, keepdims=True, initial=-np.inf)
    shifted: Array = np.subtract(wide, top, out=result if wide is input else wide)
    return shifted


def softmax(result: Array, input: Array, *, axis: int) -> None:
    work = _shifted(result, input, axis)
    np.exp(work, out=work)
    np.divide(work, work.sum(axis, keepdims=True), out=result)


def log_softmax(result: Array, input: Array, *, axis: int) -> None:
    work = _shifted(result, input, axis)
    np.subtract(work, np.log(np.exp(work).sum(axis, keepdims=True)), out=result)


def layer_normalization(
    result: Array, input: Array, scale: Array, bias: Array | None, *, axis: int, epsilon: float
) -> None:
    if not input.size:
        return
    wide, out = widened(input), result.reshape(-1, scale.size)
    rows = wide.reshape(out.shape)
    work = np.subtract(rows, rows.mean(1, keepdims=True), out=out if wide is input else rows)
    work *= 1 / np.sqrt(np.vecdot(work, work)[:, None] / scale.size + epsilon)
    work *= scale.reshape(-1)
    if bias is not None:
        work += bias.reshape(-1)
    if work is not out:
        out[...] = work
