"""Resize along axes whose sizes vary. The model works out the taps as the interpreter does.

ONNX's own Resize rounds ties another way, and multiplies infinities by weights of zero.
"""

import math

import nodegen_ops as ops
from nodegen_runtime.sizes.holders import dims_in, same
from nodegen_runtime.standard import larger
from nodegen_runtime.tensor import working_dtype
from nodegen_standard.functions import ResizedAxis
from nodegen_toolkit.onnx.exporting.context import Context, OpExporter
from nodegen_toolkit.onnx.exporting.formulas import NO_WAY
from nodegen_toolkit.onnx.exporting.graph import Symbol, Unsupported


def _ratio(c: Context, axis: ResizedAxis) -> Symbol:
    ratio = c.constant(axis.scale or axis.new_size, "float64")
    return ratio if axis.scale else c.op("Div", ratio, axis.size)


def _places(c: Context, axis: ResizedAxis) -> Symbol:
    """Where each element of the result lies in the input, in float64."""
    op, how, x = c.op, axis.coordinates, c.cast(c.arange(axis.new_size), "float64")
    old, new = (c.constant(each, "float64") for each in (axis.size, axis.new_size))
    ratio = _ratio(c, axis)

    def rounded(tensor: Symbol) -> Symbol:
        return c.cast(c.cast(tensor, "float32"), "float64") if axis.is_single else tensor

    centres = op("Div", op("Add", x, 0.5), ratio)
    is_coarse = axis.is_single and axis.rounding.startswith("round")
    tolerance = c.constant(1e-6) if is_coarse else op("Mul", old, 1e-14)
    if how == "tf_crop_and_resize":
        start, end = axis.region
        shares = op("Where", op("Greater", new, 1), op("Div", x, axis.new_size - 1), 0.5)
        places = op("Mul", op("Add", op("Mul", shares, end - start), start), axis.size - 1)
        # A region's ends are float32 in ONNX.
        tolerance = op("Mul", op("Add", op("Abs", places), 1), 1e-7)
    elif how == "align_corners":
        places = op("Div", op("Mul", x, axis.size - 1), larger(axis.new_size - 1, 1))
    elif how == "asymmetric":
        places = rounded(op("Div", x, ratio))
    elif how == "tf_half_pixel_for_nn":
        places = op("Where", op("Equal", ratio, 1), x, rounded(centres))
    elif how == "half_pixel_symmetric":
        share = rounded(op("Div", new, rounded(op("Mul", old, ratio))))
        shift = rounded(op("Mul", op("Div", old, 2), op("Sub", 1, share)))
        places = rounded(op("Sub", op("Add", shift, centres), 0.5))
    else:
        places = op("Sub", rounded(centres), 0.5)
    if how == "pytorch_half_pixel":
        places = op("Where", op("Equal", new, 1), x, places)
    # Rounding errors must not decide on which side of a tie a place is.
    halves = op("Div", op("Round", op("Mul", places, 2)), 2)
    is_tie = op("LessOrEqual", op("Abs", op("Sub", places, halves)), tolerance)
    return op("Where", is_tie, halves, places)


def _weights(c: Context, axis: ResizedAxis, picks: Symbol, distances: Symbol) -> Symbol:
    """The weight of each of [new size, taps] picks. Those of a row add up to 1."""
    op, d, a, last = c.op, distances, axis.cubic_coefficient, c.ints([1])
    if axis.mode == "linear":
        weights = op("Max", op("Sub", 1, d), 0)
    else:
        near = op("Add", op("Mul", op("Mul", op("Sub", op("Mul", d, a + 2), a + 3), d), d), 1)
        far = op("Mul", op("Mul", op("Sub", d, 1), a), op("Pow", op("Sub", d, 2), 2))
        weights = op("Where", op("Less", d, 1), near, op("Where", op("Less", d, 2), far, 0))
    if axis.exclude_outside:
        kept = op("Where", c.is_between(picks, 0, axis.size), weights, 0)
        weights = op("Where", op("Greater", op("ReduceL1", kept, last), 0), kept, weights)
    return op("Div", weights, op("ReduceSum", weights, last))


def _taps(c: Context, axis: ResizedAxis, places: Symbol) -> list[Symbol]:
    """The elements that go into each new one and their weights, both as [new size, taps]."""
    op, size, count, last = c.op, axis.size, axis.new_size, c.ints([1])
    places = op("Unsqueeze", places, last)
    if axis.mode == "nearest":
        shift = {"round_prefer_floor": -0.5, "round_prefer_ceil": 0.5}.get(axis.rounding, 0)
        goes_up = axis.rounding in ("ceil", "round_prefer_floor")
        picks = op("Ceil" if goes_up else "Floor", op("Add", places, shift))
        weights = c.filled([count, 1], 1, places.dtype)
    else:
        radius = 1 if axis.mode == "linear" else 2
        if axis.antialias and axis.scale:
            radius = math.ceil(radius / min(axis.scale, 1))
        elif axis.antialias:
            radius = larger(radius, -(-radius * size // larger(count, 1)))
        taps = c.arange(2 * radius)
        picks = op("Add", op("Floor", places), c.cast(op("Add", taps, 1 - radius), "float64"))
        distances = op("Abs", op("Sub", picks, places))
        distances = (
            op("Mul", distances, op("Min", _ratio(c, axis), 1)) if axis.antialias else distances
        )
        weights = _weights(c, axis, picks, distances)
        # Idle taps share the work of the heaviest one.
        heaviest = op("ArgMax", weights, axis=1)
        is_shared = op("Or", op("Equal", weights, 0), op("Equal", taps, heaviest))
        sharers = op("ReduceSum", c.cast(is_shared, "float64"), last)
        picks = op("Where", is_shared, op("GatherElements", picks, heaviest, axis=1), picks)
        weights = op(
            "Where", is_shared, op("Div", op("ReduceMax", weights, last), sharers), weights
        )
    return [c.cast(op("Clip", picks, 0, size - 1), "int64"), weights]


def resize_taps(c: Context, node: ops.ResizeTapsNode) -> list[Symbol]:
    axis = ResizedAxis(**node.members)
    return _taps(c, axis, _places(c, axis))


def resize(c: Context, node: ops.ResizeNode) -> Symbol:
    """The forms for which the lowering needs plain sizes: with `antialias`, or with a `region`."""
    x = node.input
    if not (node.antialias or node.region) or not dims_in([x.shape, node.shape]):
        raise Unsupported(NO_WAY)
    members = {name: node.members[name] for name in ResizedAxis._fields[3:]}
    result = c[x] if node.mode == "nearest" else c.cast(c[x], working_dtype(x.dtype))
    is_inside = c.constant(True)
    for index, sizes in enumerate(zip(x.shape, node.shape, strict=True)):
        members["region"] = node.region[index :: x.ndim]
        axis = ResizedAxis(*sizes, node.scales[index] if node.scales else 0, **members)
        if same(axis.size, axis.new_size) and axis.scale in (0, 1) and axis.region in ((), (0, 1)):
            continue
        places, later = _places(c, axis), c.ints(range(index + 1 - x.ndim, 0))
        if axis.region:
            is_kept = c.op("Equal", places, c.op("Clip", places, 0, axis.size - 1))
            is_inside = c.op("And", is_inside, c.op("Unsqueeze", is_kept, later))
            places = c.op("Clip", places, -0.5, c.op("Sub", c.constant(axis.size, "float64"), 0.5))
        picks, weights = _taps(c, axis, places)
        result = c.op("Gather", result, picks, axis=index)
        if node.mode == "nearest":
            result = c.op("Squeeze", result, c.ints([index + 1]))
        else:
            terms = c.op("Mul", result, c.op("Unsqueeze", c.cast(weights, result.dtype), later))
            result = c.op("ReduceSum", terms, c.ints([index + 1]), keepdims=0)
    return c.cast(c.op("Where", is_inside, result, node.fill) if node.region else result, x.dtype)


EXPORTERS: dict[type, OpExporter] = {ops.ResizeNode: resize, ops.ResizeTapsNode: resize_taps}
