"""What converters of several families share."""

from collections.abc import Sequence

from nodegen_ops import GraphBuilder
from nodegen_runtime import GraphError, ModelError, Value
from nodegen_runtime.sizes.holders import same
from nodegen_runtime.standard import smaller
from nodegen_standard.functions import axis_index

MOST_UNROLLED = 32
"""A Scan or a recurrent op of up to this many steps is unrolled, so passes see across them."""


def stretches_to(given: Sequence[int], shape: Sequence[int]) -> bool:
    """Whether one shape broadcasts to another. Its guards hold both for a 1 and for equal sizes."""
    pairs = zip(reversed(given), reversed(shape), strict=False)
    fits = (
        same(size, other) or smaller(abs(size - other), abs(size - 1)) == 0 for size, other in pairs
    )
    return len(given) <= len(shape) and all(fits)


def fitted(value: Value, shape: Sequence[int], what: str) -> Value:
    """The value, once it is checked to broadcast to `shape` without enlarging it."""
    if not stretches_to(value.shape, shape):
        raise GraphError(f"expected {what} that broadcasts to {list(shape)}, found {value.type}")
    return value


def root(g: GraphBuilder, total: Value, degree: int = 2) -> Value:
    """The root that ends a norm. At zero its gradient is 0, where the formula's would be NaN."""
    is_zero = g.eq(total, 0)
    safe = g.where(is_zero, 1, total)
    return g.where(is_zero, 0, g.sqrt(safe) if degree == 2 else g.pow(safe, 1 / degree))


def reshape(g: GraphBuilder, value: Value, shape: Sequence[int]) -> Value:
    return value if same(value.shape, tuple(shape)) else g.reshape(value, shape)


def slice_axis(g: GraphBuilder, value: Value, axis: int, start: int, end: int) -> Value:
    starts, ends = [0] * value.ndim, list(value.shape)
    starts[axis], ends[axis] = start, end
    return g.slice(value, starts, ends)


def pick(g: GraphBuilder, value: Value, axis: int, index: int) -> Value:
    """The slice at one index of an axis, without that axis, which counts from the front."""
    shape = (*value.shape[:axis], *value.shape[axis + 1 :])
    return g.reshape(slice_axis(g, value, axis, index, index + 1), shape)


def stack(g: GraphBuilder, values: Sequence[Value]) -> Value:
    """Values of one shape, joined along a new first axis."""
    return g.concat([g.reshape(each, (1, *each.shape)) for each in values])


def moved(g: GraphBuilder, x: Value, axis: int, to: int) -> Value:
    """The value with one axis in another place. Both count from the front."""
    perm = [each for each in range(x.ndim) if each != axis]
    perm.insert(to, axis)
    return x if axis == to else g.transpose(x, perm)


def axes_of(axes: Sequence[int], rank: int) -> list[int]:
    """Distinct axes, counted from the front."""
    found = [axis_index(axis, rank) for axis in axes]
    if len(set(found)) != len(found):
        raise ModelError(f"the axes {list(axes)} repeat")
    return found
