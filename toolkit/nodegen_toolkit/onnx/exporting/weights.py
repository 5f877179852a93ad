"""Finds the arrays that an export writes in place of placeholders."""

from collections.abc import Mapping

from nodegen_runtime import Function, ModelError, TensorType
from nodegen_runtime.opdef import Array
from nodegen_toolkit.copies import misfit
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
            if problem := misfit(array, expected):
                problems.add("binding", name, problem)
            else:
                weights[name] = array
        elif name not in bindings and placeholder.trainable:
            problems.add("placeholder", name, "it is trainable, but the bindings lack it")
    return weights
