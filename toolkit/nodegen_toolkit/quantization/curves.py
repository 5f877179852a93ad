"""Works out what an element-wise op of one tensor makes of some numbers."""

import numpy as np

import nodegen_ops as ops
import nodegen_runtime as rt
from nodegen_runtime.graph.storage import payload
from nodegen_runtime.tensor import Array


def through(curve: rt.Node, points: Array) -> Array:
    """The curve's result for each of the points, in its own type."""
    g = ops.GraphBuilder(rt.Module().create_function("curve"))
    assert isinstance(curve.parent, rt.Function)
    g.function.opsets.update(curve.parent.opsets)
    flat = []
    for value in curve.inputs:
        number = payload(value)
        if number is None:
            flat.append(g.convert_to(g.constant("points", np.asarray(points)), value.dtype))
        else:
            # An input of rank 0 may have to stay so.
            flat.append(g.splat(points.shape if value.ndim else (), number.item(), value.dtype))
    inputs = [field.pick(flat, curve.input_groups) for field in curve.input_fields]
    (found,) = rt.evaluate(g.create(type(curve), inputs, curve.members).results)
    return found
