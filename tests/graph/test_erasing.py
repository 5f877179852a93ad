"""A function's outputs as values, and erasing outputs and functions."""

import numpy as np
import pytest

import nodegen_runtime as rt
from helpers import new_builder
from nodegen_ops import GraphBuilder
from nodegen_runtime.editing import Transaction


def doubling():
    g = new_builder()
    g.placeholder("ignored", "float32", ())
    doubled = g.mul(g.placeholder("x", "float32", (rt.Dim("n", example=2),)), 2)
    g.save("y", g.neg(doubled))
    g.save("y", doubled)
    return g, doubled


def with_a_loss(function):
    g = GraphBuilder(function.clone("fit"))
    y = g.function.output_values["y"]
    gaps = g.sub(y, g.placeholder("target", "float32", (rt.Dim("m", example=2),)))
    g.save("loss", g.mul(gaps, g.constant("factor", np.float32(3))))
    return g.function


def test_a_new_output_takes_the_place_of_an_old_one():
    g, doubled = doubling()
    assert g.function.output_values == {"y": doubled}
    g.function.erase_output("y")
    g.save("y", g.sum(doubled, [0]))
    assert rt.compile(g.function).run({"x": np.float32([1, 2])}) == {"y": 6}
    with pytest.raises(rt.GraphError, match="'main' saves nothing named 'yy'; did you mean 'y'"):
        g.function.erase_output("yy")


def test_an_output_that_another_function_saves_keeps_its_placeholder():
    g, _ = doubling()
    fit = with_a_loss(g.function)
    fit.erase_output("y")
    g.function.module.verify()
    assert list(fit.outputs) == ["loss"] and list(g.function.outputs) == ["y"]


def test_erasing_a_function_takes_what_only_it_used():
    g, _ = doubling()
    module = g.function.module
    before = str(module)
    fit = with_a_loss(g.function)
    program = rt.compile(fit)
    module.erase_function(fit)
    module.verify()
    assert str(module) == before
    # These sizes need another variant, which the program builds from its own copy.
    found = program.run({"x": np.float32([1, 2]), "target": np.float32([1])})
    assert found["loss"].tolist() == [3, 9]
    for other in (fit, "main", new_builder().function):
        with pytest.raises(rt.GraphError, match="is not a function of this module"):
            module.erase_function(other)


def test_a_transaction_brings_an_erased_function_back():
    g, _ = doubling()
    module, fit = g.function.module, with_a_loss(g.function)
    before = sorted(str(module).splitlines())
    with Transaction(module) as transaction:
        fit.erase_output("loss")
        module.erase_function(fit)
        transaction.roll_back()
    module.verify()
    assert sorted(str(module).splitlines()) == before
