"""Mixed precision: the nodes that stay in floats for an allowed error."""

from itertools import combinations

import numpy as np
import pytest

import nodegen_runtime as rt
from helpers import kinds, new_builder
from nodegen_toolkit.quantization import QuantizationError, Report, quantize
from single_op import floats
from toolkit.quantization.networks import error

OUTLIERS = {"a": 1, "b": 150, "c": 1, "d": 30, "e": 1}


def network():
    """Five products side by side. A huge weight that meets a zero spoils some of them."""
    g = new_builder()
    x, parts = g.placeholder("x", "float32", (32, 32)), []
    for seed, (name, outlier) in enumerate(OUTLIERS.items()):
        matrix = floats(32, 8, seed=seed)
        matrix[0] = outlier
        parts.append(g.matmul(x, g.constant("w", matrix), name=name))
    g.save("y", g.concat(parts, 1))
    return g.function


X = floats(17, 32, 32) * np.float32([0] + [1] * 31)
SAMPLES, HELD_OUT = {"x": X[1:]}, {"x": X[0]}


@pytest.mark.parametrize("budget", [0.5, 0.06, 0.02, 1e-4])
def test_it_keeps_as_few_as_a_search_of_all_choices_would(budget):
    function, report = network(), Report()
    quantized = quantize(function, SAMPLES, max_error=budget, equalize=False, report=report)
    assert error(function, quantized, HELD_OUT) <= budget
    assert kinds(rt.compile(quantized)).count("MatMulInteger") == 5 - len(report.floats)
    assert all("is allowed in all" in reason for reason in report.floats.values())
    for fewer in combinations(OUTLIERS, len(report.floats) - 1) if report.floats else ():
        other = quantize(function, SAMPLES, keep_float=fewer, equalize=False)
        assert error(function, other, HELD_OUT) > budget


def test_it_adds_to_what_is_kept_by_name_and_serves_weights_alone():
    options = {"max_error": 0.03, "keep_float": "a", "weights_only": 8}
    quantized = quantize(network(), SAMPLES, report=(report := Report()), **options)
    assert list(report.floats) == ["b"] and {each.name for each in report.nodes} == {"c", "d", "e"}
    assert error(network(), quantized, HELD_OUT) <= 0.03


def test_an_output_that_cannot_be_compared_does_not_count_as_right():
    g, x = new_builder(), floats(1, 200, 32)
    scores = g.matmul(
        g.placeholder("x", "float32", (200, 32)), g.constant("w", floats(32, 9)), name="scores"
    )
    places = g.nonzero(g.gt(scores, 0), rt.Dim("count"))
    g.save("y", g.convert_to(places, "float32"))
    quantize(g.function, {"x": x}, weights_only=4, report=(report := Report()))
    assert report.outputs["y"] == np.inf
    quantize(g.function, {"x": x}, weights_only=4, max_error=0.5, report=report)
    assert list(report.floats) == ["scores"]


def test_it_needs_a_float_output():
    g = new_builder()
    g.save("y", g.gt(g.matmul(g.placeholder("x", "float32", (32, 32)), g.constant("w", X[0])), 0))
    with pytest.raises(QuantizationError, match="float outputs, and there is none"):
        quantize(g.function, SAMPLES, max_error=0.1)
