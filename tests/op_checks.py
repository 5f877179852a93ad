"""What the tests of the ops share."""

import numpy as np

import nodegen_runtime as rt
from helpers import new_builder, run
from nodegen_ops import GraphBuilder


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape)


def check(build, arrays, expected, tolerance=1e-10):
    """Compare with the expected result or list of results, with and without the optimizer."""
    for optimize in (False, True):
        found = run(build, *arrays, optimize=optimize)
        pairs = zip(found, expected, strict=True) if type(found) is list else [(found, expected)]
        for result, wanted in pairs:
            assert result.shape == np.shape(wanted)
            np.testing.assert_allclose(result.astype(float), wanted, tolerance, tolerance)


def check_gradients(build, *arrays, builder=GraphBuilder):
    """Compare the gradient of each float input with central differences, in float64."""
    g = new_builder(builder)
    feeds = {f"in{i}": np.array(array) for i, array in enumerate(arrays)}
    inputs = [g.placeholder(name, array.dtype, array.shape) for name, array in feeds.items()]
    result = build(g, *inputs)
    weighted = g.mul(result, g.constant("weights", normal(*result.shape, seed=99)))
    loss = g.sum(weighted, range(result.ndim))
    g.save("loss", loss)
    forward = rt.compile(g.function, optimize=False)
    floats = [value for value in inputs if value.dtype == np.float64]
    for value, grad in zip(floats, g.gradients(loss, floats), strict=True):
        g.save(f"d{value.name}", grad)
    found = [rt.compile(g.function, optimize=flag).run(feeds) for flag in (False, True)]
    for value in floats:
        array, expected = feeds[value.name], np.zeros(value.shape)
        for index in np.ndindex(array.shape):
            middle = array[index]
            for sign in (1, -1):
                array[index] = middle + sign * 1e-6
                expected[index] += sign * forward.run(feeds)["loss"] / 2e-6
            array[index] = middle
        for outputs in found:
            grad = outputs[f"d{value.name}"]
            np.testing.assert_allclose(grad, expected, 1e-5, 1e-6, strict=True, err_msg=value.name)
