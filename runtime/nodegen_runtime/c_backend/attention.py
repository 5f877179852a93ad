"""Recognises attention, with the reshapes and transposes around it, once formulas are fused."""

import math
from typing import Any

import numpy as np

from nodegen_runtime.c_backend.formula import FLOAT32
from nodegen_runtime.c_backend.fusion import replace, standard_kind
from nodegen_runtime.c_backend.ops import Strided
from nodegen_runtime.graph.function import Function
from nodegen_runtime.graph.node import Value
from nodegen_runtime.graph.storage import payload

_LONGEST_CHAIN = 12


def fuse_attention(function: Function) -> None:
    for node in function.nodes:
        if node.parent is function and _is(node, "SoftMax"):
            _fuse(function, node)


def _is(node: Any, kind: str) -> bool:
    return node is not None and standard_kind(node) == kind and node.predicate is None


def _only_user(value: Value) -> Any:
    """The node that alone reads a value, once and as its first input."""
    return value.users[0] if list(value.uses.values()) == [[0]] else None


def _fuse(function: Function, softmax: Any) -> None:
    first, rank = softmax.input.node, softmax.result.ndim
    if not _is(first, "CMatMul") or softmax.axis % rank != rank - 1 or not _only_user(first.result):
        return
    second, weight_steps = _only_user(softmax.result), ""
    if _is(second, "CLoop") and [v.type for v in second.inputs] == [second.result.type]:
        second, weight_steps = _only_user(second.result), second.steps
    if not _is(second, "CMatMul") or second.transpose_lhs or second.steps:
        return
    # A classifier's softmax may lie between two products too, but their weights are packed once.
    is_constant = payload(first.rhs) is not None or payload(second.rhs) is not None
    if is_constant or second.result.shape[:-1] != softmax.result.shape[:-1]:
        return
    result, perm = second.result, tuple(range(rank))
    after = _only_user(result)
    if _is(after, "Transpose") and after.perm[-1] == rank - 1:
        result, perm = after.result, after.perm
    query, query_view, query_scale = _look_through(first.lhs, first.transpose_lhs, scales=True)
    key, key_view, key_scale = _look_through(first.rhs, first.transpose_rhs, scales=True)
    value, value_view, _ = _look_through(second.rhs, second.transpose_rhs, scales=False)
    fused = function.builder("nodegen_ops").c_attention(
        query,
        key,
        value,
        first.arguments,
        query_view=query_view.member,
        key_view=key_view.member,
        value_view=value_view.member,
        scale=query_scale * key_scale,
        steps=first.steps,
        weight_steps=weight_steps,
        perm=perm,
        name=softmax.name,
    )
    replace(function, result, fused)


def _look_through(value: Value, flip: bool, *, scales: bool) -> tuple[Value, Strided, float]:
    """The furthest value that `value` is a strided view of, times a number if `scales`."""
    chain: list[Any] = []
    found = value, _view(value, chain, flip), 1.0
    scale = 1.0
    while len(chain) < _LONGEST_CHAIN:
        node = value.node
        factor = _factor(node) if scales else None
        if factor is not None:
            value, scale = factor[0], scale * factor[1]
        elif any(_is(node, kind) for kind in ("Reshape", "Transpose", "Slice")) or _picks(node):
            value = node.inputs[0]
            chain.insert(0, node)
        else:
            break
        try:
            found = value, _view(value, chain, flip), scale
        except ValueError:
            break
    return found


def _picks(node: Any) -> bool:
    """Whether the node is a Gather of one constant index, which is in range."""
    index = payload(node.indices) if _is(node, "Gather") else None
    return index is not None and not index.ndim and int(index) in range(node.data.shape[node.axis])


def _factor(node: Any) -> tuple[Value, float] | None:
    """The value that a node multiplies by a moderate number, and that number."""
    if _is(node, "Mul") or _is(node, "Div"):
        sides = [node.inputs, node.inputs[::-1]][: 2 if node.kind == "Mul" else 1]
        for value, other in sides:
            array = payload(other)
            if array is not None and array.size == 1 and value.type == node.result.type:
                size = array.item()
                if 1e-4 < abs(size) < 1e4:
                    return value, size if node.kind == "Mul" else 1 / size
    return None


def _view(base: Value, chain: list[Any], flip: bool) -> Strided:
    """Follow the nodes with an array that is never read. ValueError says that one must copy."""
    origin = np.empty(1, FLOAT32)
    strides = [math.prod(base.shape[axis + 1 :]) for axis in range(base.ndim)]
    array: Any = Strided(0, base.shape, tuple(strides)).over(origin)
    for node in chain:
        if node.kind == "Reshape":
            array = array.reshape(node.result.shape, copy=False)
        elif node.kind == "Transpose":
            array = array.transpose(node.perm)
        elif node.kind == "Slice":
            array = array[
                (*map(slice, node.starts, node.ends, node.steps or [1] * array.ndim), ...)
            ]
        else:
            before = [slice(None)] * (node.axis % array.ndim)
            array = array[(*before, node.indices.node.payload.item(), ...)]
    array = array.mT if flip else array
    start = array.ctypes.data - origin.ctypes.data
    return Strided(start // 4, array.shape, tuple(stride // 4 for stride in array.strides))
