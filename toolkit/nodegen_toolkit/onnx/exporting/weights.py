"""Finds the arrays that an export writes in place of placeholders."""

from collections.abc import Mapping

import numpy as np

from nodegen_runtime import Function, ModelError, TensorType
from nodegen_runtime.opdef import Array
from nodegen_runtime.tooling import dims_in
from nodegen_toolkit.onnx.problems import Problems


def bound_weights(
    function: Function,
    inputs: Mapping[str, TensorType],
    bindings: Mapping[str, Array],
    problems: Problems,
) -> dict[str, Array]:
    """Those for `inputs`. Other bindings, such as an optimizer's state, are passed over."""
    if not isinstance(bindings, Mapping):
        raise ModelError(f"bindings: expected Bindings, found {type(bindings).__name__}")
    weights, written = {}, function.outputs
    for name, expected in inputs.items():
        placeholder = function.module.placeholders[name]
        if name in bindings and name not in written:
            array = bindings[name]
            if problem := _misfit(array, expected):
                problems.add("binding", name, problem)
            else:
                weights[name] = array
        elif name not in bindings and placeholder.trainable:
            problems.add("placeholder", name, "it is trainable, but the bindings lack it")
    return weights


def _misfit(array: object, expected: TensorType) -> str | None:
    if dims_in([expected]):
        return f"a weight has fixed sizes, but the placeholder is {expected}"
    if not isinstance(array, np.ndarray | np.generic):
        return f"expected {expected}, found a {type(array).__name__}, not a NumPy array"
    if (array.dtype, array.shape) != (expected.dtype, expected.shape):
        return f"expected {expected}, found {array.dtype}{list(array.shape)}"
    return None
