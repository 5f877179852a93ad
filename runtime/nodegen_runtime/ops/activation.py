"""The fused-activation member pair, for the kernels that have it."""

import numpy as np

from nodegen_runtime.graph.signature import require
from nodegen_runtime.tensor import Array

_ARGUMENTS = {"clip": 2, "leaky_relu": 1}


def check_activation(name: str, args: tuple[float, ...]) -> None:
    count = _ARGUMENTS.get(name, 0)
    require(len(args) == count, f"{count} fused_activation_args for {name}")
    # The gradient tells the two sides apart by the sign of the result.
    require(name != "leaky_relu" or args[0] >= 0, "a slope that is not negative")


def activate(array: Array, name: str, args: tuple[float, ...]) -> None:
    """Apply an activation in place."""
    match name:
        case "relu":
            np.maximum(array, 0, out=array)
        case "clip":
            np.minimum(np.maximum(array, args[0], out=array), args[1], out=array)
        case "tanh":
            np.tanh(array, out=array)
        case "sigmoid":
            np.exp(np.negative(array, out=array), out=array)
            np.reciprocal(np.add(array, 1, out=array), out=array)
        case "leaky_relu":
            np.copyto(array, np.where(array < 0, array * args[0], array))


def activation_grad(grad: Array, result: Array, name: str, args: tuple[float, ...]) -> Array:
    """The gradient before an activation, from the result and the gradient after it."""
    match name:
        case "relu":
            grad = np.where(result > 0, grad, 0)
        case "clip":
            grad = np.where((result > args[0]) & (result < args[1]), grad, 0)
        case "tanh":
            grad = grad * (1 - result * result)
        case "sigmoid":
            grad = grad * result * (1 - result)
        case "leaky_relu":
            grad = np.where(result > 0, grad, grad * args[0])
    return grad
