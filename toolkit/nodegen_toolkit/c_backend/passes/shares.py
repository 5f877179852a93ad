"""Splits the gradient of a small filter by images."""

from typing import Any

from nodegen_c_ops import CFilterGradientNode, GraphBuilder
from nodegen_runtime import Function, Size, editing
from nodegen_runtime.sizes.size import example_of

_MOST_SHARES = 16
_READ_PER_WRITTEN = 8
"""A share reads at least this many times as many elements as it gives."""


def share_out_images(function: Function) -> None:
    """Turn the gradient of each small filter into a sum of gradients, one for each share of images.

    Such a filter has too few elements to keep all threads busy.
    """
    g = GraphBuilder(function)
    for node in function.nodes:
        if not isinstance(node, CFilterGradientNode) or node.predicate or node.shares > 1:
            continue
        images, result = node.input.shape[0], node.result
        read = example_of(node.input.size + node.grad.size)
        most = min(read // (_READ_PER_WRITTEN * max(example_of(result.size), 1)), _MOST_SHARES)
        if isinstance(images, Size):
            continue
        divisors = [count for count in range(2, most + 1) if images % count == 0]
        if divisors:
            members: dict[str, Any] = {**node.members, "shares": divisors[-1]}
            parts = g.c_filter_gradient(node.input, node.grad, **members, name=node.name)
            editing.replace(result, g.sum(g.reshape(parts, [divisors[-1], *result.shape]), [0]))
