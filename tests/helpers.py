"""What tests in several folders share."""

import numpy as np

import nodegen_runtime as rt
from nodegen_ops import GraphBuilder


def new_builder(builder=GraphBuilder):
    return builder(rt.Module().create_function("main"))


def run(build, *arrays, builder=GraphBuilder, **options):
    """The result, or the list of results, of `build(g, *placeholders)` on some arrays."""
    g = new_builder(builder)
    feeds = {f"in{i}": np.asarray(array) for i, array in enumerate(arrays)}
    built = build(g, *(g.placeholder(name, a.dtype, a.shape) for name, a in feeds.items()))
    values = [built] if isinstance(built, rt.Value) else built
    for index, value in enumerate(values):
        g.save(f"out{index}", value)
    outputs = rt.compile(g.function, **options).run(feeds)
    results = [outputs[f"out{index}"] for index in range(len(values))]
    return results[0] if isinstance(built, rt.Value) else results


def kinds(program):
    """The kinds of a program's working instructions."""
    return [inst.kind for inst in program.ir.body]
