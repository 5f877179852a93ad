"""Gradients and IRGen cases for specs/subtensors.yaml."""

from __future__ import annotations

import math
from itertools import groupby
from typing import TYPE_CHECKING, Any

from nodegen_runtime.graph.node import Value
from nodegen_runtime.ir.instruction import Instruction
from nodegen_runtime.opsets.irgen import IRGen
from nodegen_runtime.sizes.holders import dims_in, same
from nodegen_runtime.tensor import Shape
from nodegen_standard.kernels.subtensors import box_ends, repeated, with_size

if TYPE_CHECKING:
    import nodegen_ops as ops


def irgen_insert(irgen: IRGen, builder: ops.IRBuilder, node: ops.InsertTensorNode) -> Instruction:
    if not (same(node.small.size * node.count, node.big.size) or _starts_interleaving(node)):
        dest = irgen.updated(node.result, node.big)
    else:
        dest = irgen.allocate(node.result)
        builder.create_touch(dest)
    small = irgen.buffer(node.small)
    return builder.create_insert_tensor(
        dest, small, node.starts, node.count, node.axis, node.steps, name=node.name
    )


def _starts_interleaving(first: Any) -> bool:
    """Whether a chain of inserts from here writes every phase of its steps, and so all of `big`."""
    node, shape, steps = first, first.big.shape, first.steps
    if not steps or dims_in(steps) or type(first.big.node) is type(first):
        return False
    phases: set[Shape] = set()
    while node.predicate is None and node.count == 1 and same(node.steps, steps):
        axes = list(zip(node.starts, shape, steps, strict=True))
        if dims_in(node.starts) or any(start >= step for start, _, step in axes):
            break
        if same(node.small.shape, tuple(-((start - size) // step) for start, size, step in axes)):
            phases.add(node.starts)
        if len(phases) == math.prod(steps):
            return True
        users = list(node.result.uses)
        if len(users) != 1 or type(users[0]) is not type(first) or users[0].small is node.result:
            break
        node = users[0]
    return False


def insert_gradient(g: ops.GraphBuilder, node: ops.InsertTensorGradNode) -> list[Value]:
    part, axis = node.small.shape, node.axis
    ends = box_ends(node.starts, repeated(part, node.count, axis), node.steps)
    covered = g.slice(node.grad, node.starts, ends, node.steps)
    if node.count > 1:
        covered = g.sum(g.reshape(covered, [*part[:axis], node.count, *part[axis:]]), [axis])
    zeros = g.splat(part, 0, node.small.dtype)
    return [
        g.insert_tensor(node.grad, zeros, node.starts, node.count, node.axis, node.steps),
        covered,
    ]


def irgen_concat(irgen: IRGen, builder: ops.IRBuilder, node: ops.ConcatNode) -> None:
    dest = irgen.allocate(node.result)
    builder.create_touch(dest, name=node.name)
    axis, offset = node.axis % dest.ndim, 0
    for value, run in groupby(node.tensors):
        count, starts = len(list(run)), with_size((0,) * dest.ndim, axis, offset)
        builder.create_insert_tensor(dest, irgen.buffer(value), starts, count, axis, name=node.name)
        offset += count * value.shape[axis]


def concat_gradient(g: ops.GraphBuilder, node: ops.ConcatGradNode) -> list[Value]:
    grad = node.grad
    axis, offset, parts = node.axis % grad.ndim, 0, []
    for value in node.tensors:
        starts = with_size((0,) * grad.ndim, axis, offset)
        offset += value.shape[axis]
        parts.append(g.slice(grad, starts, with_size(grad.shape, axis, offset)))
    return parts
