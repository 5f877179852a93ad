"""Recognises attention, with the reshapes and transposes around it, once formulas are fused."""

from typing import TypeVar

import nodegen_c_ops
from nodegen_c_ops import CLoopNode, CMatMulNode
from nodegen_c_reference.fused import Strided, flipped
from nodegen_c_reference.scalar import ScalarProgram
from nodegen_ops import DivNode, MulNode, SoftMaxNode, TransposeNode
from nodegen_runtime import Function, Node, Value, editing
from nodegen_runtime.formulas.terms import FLOAT32
from nodegen_runtime.graph.storage import payload
from nodegen_runtime.sizes.holders import same
from nodegen_toolkit.c_backend.passes.views import (
    ViewNode,
    before_repeating,
    followed,
    go_together,
    grouped,
    grouped_argument,
    grouped_perm,
)
from nodegen_toolkit.c_backend.planners.strides import dense_strides

N = TypeVar("N", bound=Node)

_LONGEST_CHAIN = 12
_MOST_SCALE = 1e4
_LONGEST_SUM = 1 << 19
"""Attention's products add stretches in one total, which drifts past this many terms."""


def fuse_attention(function: Function) -> None:
    for node in function.nodes:
        if isinstance(node, SoftMaxNode) and node.parent is function and node.predicate is None:
            _fuse(function, node)


def _only_user(value: Value, cls: type[N]) -> N | None:
    """The node of that class that alone reads a value, once, always and as its first input."""
    if list(value.uses.values()) != [[0]]:
        return None
    (user,) = value.users
    return user if isinstance(user, cls) and user.predicate is None else None


def _fuse(function: Function, softmax: SoftMaxNode) -> None:
    """Match `matmul(softmax(matmul(query, key)), value)`, perhaps with a loop on the weights."""
    first = softmax.input.node
    if not isinstance(first, CMatMulNode) or not _only_user(first.result, SoftMaxNode):
        return
    weights, weight_steps = softmax.result, ScalarProgram()
    loop = _only_user(weights, CLoopNode)
    if loop is not None and [value.type for value in loop.inputs] == [loop.result.type]:
        weights, weight_steps = loop.result, loop.steps
    second = _only_user(weights, CMatMulNode)
    if second is None or second.transpose_lhs or second.arguments:
        return
    if _suits_the_kernel(first, softmax, second):
        _replace(function, first, softmax, weight_steps, second)


def _suits_the_kernel(first: CMatMulNode, softmax: SoftMaxNode, second: CMatMulNode) -> bool:
    factors, rank = [*first.inputs[:2], *second.inputs[:2]], softmax.result.ndim
    if softmax.axis % rank != rank - 1 or any(value.dtype != FLOAT32 for value in factors):
        return False
    # A classifier's softmax may lie between two products too, but their weights are packed once.
    is_constant = payload(first.rhs) is not None or payload(second.rhs) is not None
    is_long = any(size > _LONGEST_SUM for size in (softmax.result.shape[-1], *first.lhs.shape[-2:]))
    if is_constant or is_long:
        return False
    return same(second.result.shape[:-1], softmax.result.shape[:-1])


def _replace(
    function: Function,
    first: CMatMulNode,
    softmax: SoftMaxNode,
    weight_steps: ScalarProgram,
    second: CMatMulNode,
) -> None:
    """Put one CAttention in place of the three, and of the views before and after them."""
    rank = softmax.result.ndim
    result, perm = second.result, tuple(range(rank))
    after = _only_user(result, TransposeNode)
    if after is not None and after.perm[-1] == rank - 1:
        result, perm = after.result, after.perm
    query, query_view, query_scale = _look_through(first.lhs, first.transpose_lhs, _MOST_SCALE)
    # The keys' scale goes to the queries, where a large one might overflow.
    key, key_view, key_scale = _look_through(first.rhs, first.transpose_rhs, 1)
    value, value_view, _ = _look_through(second.rhs, second.transpose_rhs, 0)
    g = nodegen_c_ops.GraphBuilder(function)
    arguments = list(first.arguments)
    keys, values = before_repeating(key, key_view), before_repeating(value, value_view)
    if keys and values and go_together(query_view, keys, values):
        # With the heads as [groups, repeats], each group's keys broadcast and need no copies.
        key, key_view, value, value_view = keys.source, keys.view, values.source, values.view
        query_view = grouped(query_view, keys.repeats)
        arguments = [grouped_argument(g, each, keys.repeats) for each in arguments]
        perm = grouped_perm(perm)
    fused = g.c_attention(
        query,
        key,
        value,
        arguments,
        query_view=query_view.member,
        key_view=key_view.member,
        value_view=value_view.member,
        scale=query_scale * key_scale,
        steps=first.steps,
        weight_steps=weight_steps,
        result_steps=second.steps,
        perm=perm,
        name=softmax.name,
    )
    editing.replace(result, fused if fused.ndim == rank else g.reshape(fused, result.shape))


def _look_through(value: Value, flip: bool, most_scale: float) -> tuple[Value, Strided, float]:
    """Follow views back from an operand, and multiplications by numbers.

    Returns the furthest value that it is a strided view of, that view, and the product of the
    numbers, which is moderate and at most `most_scale`.
    """
    chain: list[ViewNode] = []
    whole = Strided(0, flipped(value.shape, flip), flipped(dense_strides(value.shape), flip))
    scale = 1.0
    found = value, whole, scale
    while len(chain) < _LONGEST_CHAIN and value.node.predicate is None:
        node = value.node
        factor = _factor(node)
        if factor is not None and 1 / _MOST_SCALE < abs(scale * factor[1]) <= most_scale:
            value, scale = factor[0], scale * factor[1]
        elif isinstance(node, ViewNode):
            value = node.inputs[0]
            chain.insert(0, node)
        else:
            break
        view = _view(value, chain, flip)
        if view is None:
            break
        found = value, view, scale
    return found


def _factor(node: Node) -> tuple[Value, float] | None:
    """The value that a node multiplies by a number other than zero, and that number."""
    if not isinstance(node, MulNode | DivNode):
        return None
    is_product = isinstance(node, MulNode)
    for value, other in (node.inputs, node.inputs[::-1]) if is_product else (node.inputs,):
        array = payload(other)
        if array is not None and array.size == 1 and value.type == node.result.type:
            size = array.item()
            if size:
                return value, size if is_product else 1 / size
    return None


def _view(base: Value, chain: list[ViewNode], flip: bool) -> Strided | None:
    view: Strided | None = Strided(0, base.shape, dense_strides(base.shape))
    for node in chain:
        view = view and followed(view, node)
    return view and Strided(view.start, flipped(view.shape, flip), flipped(view.strides, flip))
