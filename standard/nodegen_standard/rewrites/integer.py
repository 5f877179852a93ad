"""The conditions of the rules in specs/integer.yaml, and the rule that makes tables."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from nodegen_runtime.editing import Transaction
from nodegen_runtime.errors import NodegenError
from nodegen_runtime.graph.module import Function
from nodegen_runtime.graph.node import Node, Value
from nodegen_runtime.graph.storage import payload
from nodegen_runtime.opsets.builders import BaseGraphBuilder
from nodegen_runtime.opsets.conditions import is_constant, uniform
from nodegen_runtime.tensor import Array, DTypeSet, Shape, dtype_max, dtype_min
from nodegen_standard.rewrites.nodes import is_pointwise

if TYPE_CHECKING:
    import nodegen_ops as ops


BYTES = DTypeSet("int8", "uint8")
_LARGEST_TERM = 255 * 255
LONGEST_SHIFT = 53
"""A byte that is shifted so far, plus a product of two int32, still fits int64."""
_MOST_TABULATED_NODES = 64


def _elements(constant: Value) -> Array:
    return np.asarray(payload(constant), np.float64)


def varies_along(shape: Shape, axes: Iterable[int]) -> bool:
    """Whether `shape` has a size other than 1 along any of `axes`.

    The axes are negative, and so count from the back. Those that the shape lacks have size 1.
    """
    return any(-axis <= len(shape) and shape[axis] != 1 for axis in axes)


def is_positive(scale: Value) -> bool:
    """Whether all elements of a constant `scale` lie between `2 ** -126` and `2 ** 100`.

    Such a scale keeps quantized levels in order and apart in float32, and none overflows.
    """
    elements = _elements(scale)
    return bool(((elements > 2.0**-126) & (elements < 2.0**100)).all())


def are_equal(first: Value, second: Value) -> bool:
    """Whether two constants that broadcast have one element type and the same elements."""
    return first.dtype == second.dtype and bool((_elements(first) == _elements(second)).all())


def is_in_steps_of(scale: Value, other: Value) -> bool:
    """Whether two constant scales that broadcast are equal but for float32's rounding.

    Integers that count steps of one can then be added to those that count steps of the other.
    """
    return np.allclose(_elements(scale), _elements(other), rtol=2.0**-22, atol=0)


def clears_low_bits(mask: Value, power: Value) -> bool:
    """Whether a constant `power` holds powers of two, and `mask` the bits from each one up."""
    masks, powers = np.asarray(payload(mask)), np.asarray(payload(power))
    return bool(((powers > 0) & (powers & (powers - 1) == 0) & (masks == -powers)).all())


def is_fixed_point(multiplier: Value, offset: Value, bits: Value, least: int, most: int) -> bool:
    """Whether `(x * multiplier + offset) >> bits` rounds to the nearest, and adds a zero point.

    The three are constants. The multiplier must fit int32, and the zero point the limits.
    """
    factors, offsets, shifts = (np.asarray(payload(each)) for each in (multiplier, offset, bits))
    if shifts.min(initial=1) < 1 or shifts.max(initial=1) > LONGEST_SHIFT:
        return False
    zeros, rests = np.divmod(offsets, 1 << shifts)
    rounds = (rests == 1 << (shifts - 1)) & (least <= zeros) & (zeros <= most)
    return bool(rounds.all() and (factors == factors.astype(np.int32)).all())


def sums_fit(terms: int, bias: Value | None = None) -> bool:
    """Whether int32 holds every sum of `terms` products of bytes, plus a constant `bias`."""
    largest_bias = 0 if bias is None else np.abs(_elements(bias)).max(initial=0)
    return bool(terms * _LARGEST_TERM + largest_bias <= dtype_max("int32"))


def channels_fit(filter: Value, zeros: Value, bias: Value) -> bool:
    """Whether int32 holds every sum of a convolution of bytes, plus a constant `bias`.

    Unlike `sums_fit`, it looks at the elements of `filter` and at its zero points `zeros`, and is
    false unless those are constants. Quantizers give a channel of tiny weights a bias that nearly
    fills int32.
    """
    if not is_constant(filter) or not is_constant(zeros) or not filter.size:
        return False
    rows = _elements(filter).reshape(zeros.size, -1) - _elements(zeros)[:, None]
    largest = 255 * np.abs(rows).sum(axis=1) + np.abs(_elements(bias)).reshape(-1)
    return bool((largest <= dtype_max("int32")).all())


def may_fit_bias(sums: Value, bias: Value, scale: Value, out_scale: Value, zero: Value) -> bool:
    """Whether the `sums` of a convolution give the same levels with `fitted_bias` as with `bias`.

    Quantizers may give a channel of tiny weights a bias so large that int32 could overflow. If all
    its sums round to one level, a smaller bias does as well.
    """
    limits, old = _limits_of(sums), _elements(bias).reshape(-1)
    new = _fitted(old, limits)
    steps = (_elements(scale) / _elements(out_scale)).reshape(-1)
    levels = np.rint(np.concatenate([limits + old, limits + new]) * steps) + _elements(zero).item()
    levels = np.clip(levels, dtype_min(zero.dtype), dtype_max(zero.dtype))
    return bool(((old == new) | (levels == levels[0]).all(axis=0)).all())


def fitted_bias(sums: Value, bias: Value) -> Value:
    """The bias that is nearest to a constant one, with which int32 holds all of some `sums`."""
    function = sums.node.parent
    assert isinstance(function, Function)
    fitted = _fitted(_elements(bias).reshape(-1), _limits_of(sums))
    return function.module.literal(fitted.astype(np.int32).reshape(bias.shape))


def _fitted(bias: Array, limits: Array) -> Array:
    least, greatest = limits
    return np.clip(bias, dtype_min("int32") - least, dtype_max("int32") - greatest)


def _limits_of(sums: Value) -> Array:
    """A row with the least sum of each channel of a convolution, and one with the greatest."""
    x, filter, x_zero, zeros = sums.node.inputs
    rows = _elements(filter).reshape(zeros.size, -1) - _elements(zeros)[:, None]
    ends = [rows * (end(x.dtype) - _elements(x_zero)) for end in (dtype_min, dtype_max)]
    return np.stack([np.minimum(*ends).sum(axis=1), np.maximum(*ends).sum(axis=1)])


def tabulate(builder: BaseGraphBuilder, node: Node) -> Value | None:
    """A rule's `replace` that turns `node` into a `lookup` in a table of 256 entries.

    The node, and those before it, must be element-wise ops of one int8 or uint8 tensor. Their other
    inputs must be constants whose elements are all equal. Returns the new value, or None if that is
    not so.
    """
    found = _chain_to(node)
    if found is None:
        return None
    source, nodes = found
    # A pack may have given the names of the standard ops to its own.
    g: ops.GraphBuilder = builder.function.builder("nodegen_ops")
    try:
        table = _table(g, source, nodes)
    except NodegenError:
        return None
    return g.lookup(source, g.constant("table", table))


def _chain_to(root: Node) -> tuple[Value, list[Node]] | None:
    """The one tensor of bytes that a node depends on, and the nodes from there on, in order."""
    sources: set[Value] = set()
    done: dict[Node, None] = {}
    stack, visits = [root], 0
    while stack:
        node, visits = stack[-1], visits + 1
        if not is_pointwise(node) or node.is_unique or visits > 2 * _MOST_TABULATED_NODES:
            return None
        waiting = []
        for value in node.inputs:
            if value.dtype in BYTES and not is_constant(value):
                sources.add(value)
            elif uniform(value) is None and value.node not in done:
                waiting.append(value.node)
        if waiting:
            stack += waiting
        else:
            done[stack.pop()] = None
    if len(sources) != 1:
        return None
    (source,) = sources
    return (source, list(done)) if source.shape == root.results[0].shape else None


def _table(g: ops.GraphBuilder, source: Value, nodes: list[Node]) -> Array:
    """Run the nodes on every byte."""
    # This is imported on first use, which keeps importing an op set fast.
    from nodegen_runtime.passes.folding import evaluate

    every = np.arange(dtype_min(source.dtype), dtype_max(source.dtype) + 1).astype(source.dtype)
    with Transaction(g.function.module) as trial:
        copies = {source: g.constant("bytes", every)}
        for node in nodes:
            flat = [copies.get(value) or _repeated(g, value, every.shape) for value in node.inputs]
            inputs = [field.pick(flat, node.input_groups) for field in node.input_fields]
            copies[node.results[0]] = g.create(type(node), inputs, node.members).results[0]
        (table,) = evaluate([copies[nodes[-1].results[0]]])
        trial.roll_back()
    return table


def _repeated(g: ops.GraphBuilder, constant: Value, shape: Shape) -> Value:
    """A constant's one number in another shape. An input of rank 0 may have to stay so."""
    return g.splat(shape if constant.ndim else (), uniform(constant), constant.dtype)
