"""What a backward operator gives, from the nodes of its forward operator."""

from __future__ import annotations

from typing import TYPE_CHECKING

from nodegen_runtime import Value

if TYPE_CHECKING:
    from nodegen_ops import GraphBuilder


def pulled_back(g: GraphBuilder, result: Value, grad: Value, inputs: list[Value]) -> list[Value]:
    """The gradients of some inputs of a `result`, given that of the result.

    Detach the inputs first, or one would also get what reaches it by way of another.
    """
    return g.gradients(g.sum(g.mul(result, g.detach(grad)), range(result.ndim)), inputs)
