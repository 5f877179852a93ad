"""The NumPy form of a formula keeps its temporaries small, whatever its loops multiply to."""

import tracemalloc

import numpy as np
import pytest

import nodegen_runtime as rt
from helpers import new_builder


@pytest.mark.parametrize("with_gradient", [False, True])
@pytest.mark.parametrize(
    ("method", "shapes", "members"),
    [
        ("distances", [(250, 200), (250, 200)], {}),
        ("correlate", [(100_000,), (100,)], {}),
        ("moving_max", [(4, 25_000)], {"width": 40}),
        ("bilinear", [(3, 200, 200)], {"height": 300, "width": 300}),
    ],
)
def test_temporaries_are_a_few_times_the_operands(pack, method, shapes, members, with_gradient):
    g, random = new_builder(pack.GraphBuilder), np.random.default_rng(0)
    feeds = {f"x{i}": random.random(shape, np.float32) for i, shape in enumerate(shapes)}
    inputs = [g.placeholder(name, "float32", array.shape) for name, array in feeds.items()]
    results = [getattr(g, method)(*inputs, **members)]
    if with_gradient:
        results += g.gradients(g.sum(results[0], range(results[0].ndim)), inputs)
    for number, result in enumerate(results):
        g.save(f"y{number}", result)
    program = rt.compile(g.function)
    tracemalloc.start()
    try:
        program.run(feeds)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 4 * sum(value.nbytes for value in [*inputs, *results])
