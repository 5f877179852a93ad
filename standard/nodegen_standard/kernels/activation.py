"""The gradient of a fused activation. It reads the result, since the input was never stored."""

import numpy as np

from nodegen_runtime.tensor import Array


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
