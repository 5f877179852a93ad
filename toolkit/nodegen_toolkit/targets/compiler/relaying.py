"""Builds the nodes with which the host lays a tensor out for the device, and a result back."""

import nodegen_ops
import nodegen_runtime as rt
from nodegen_toolkit.targets.compiler.scheduling.layouts import Relaying


def laid_out(g: nodegen_ops.GraphBuilder, value: rt.Value, how: Relaying) -> rt.Value:
    if not how.is_needed:
        return value
    if any(map(any, how.pads)):
        befores, afters = zip(*how.pads, strict=True)
        value = g.pad(_shaped(g, value, how.shape), [*befores, *afters], value=how.fill)
    value = _shaped(g, value, how.split)
    if how.spread != how.split:
        value = g.broadcast(value, how.spread)
    return g.transpose(value, how.permutation) if how.is_transposed else value


def shape_on_device(result: rt.Value, how: Relaying) -> tuple[int, ...]:
    return tuple(how.spread[each] for each in how.permutation) if how.is_needed else result.shape


def laid_back(
    g: nodegen_ops.GraphBuilder, value: rt.Value, how: Relaying, like: rt.Value
) -> rt.Value:
    if how.is_transposed:
        value = g.transpose(value, [how.permutation.index(n) for n in range(value.ndim)])
    if any(map(any, how.pads)):
        padded = tuple(size + sum(pads) for size, pads in zip(how.shape, how.pads, strict=True))
        value = g.slice(_shaped(g, value, padded), [0] * len(padded), how.shape)
    return _shaped(g, value, like.shape)


def _shaped(g: nodegen_ops.GraphBuilder, value: rt.Value, shape: tuple[int, ...]) -> rt.Value:
    return value if value.shape == shape else g.reshape(value, shape)
