"""Replacing, erasing and taking back."""

import numpy as np
import pytest

import nodegen_runtime as rt
from helpers import new_builder
from nodegen_ops import GraphBuilder
from nodegen_runtime.editing import Transaction, erase_dead, replace

X = np.float32([1, -2])


@pytest.fixture
def g():
    g = new_builder()
    x = g.placeholder("x", "float32", (2,))
    g.save("y", g.leaky_relu(g.add(g.neg(x), g.constant("c", np.float32([3, -5]))), 0.5))
    g.save("z", x)
    return g


def results(function):
    return {name: array.tolist() for name, array in rt.compile(function).run({"x": X}).items()}


def test_replace_erases_what_only_the_old_value_needed(g):
    neg, add, *_ = g.function.nodes
    replace(add.result, g.abs(neg.input))
    assert [node.kind for node in g.function.ordered()] == ["Abs", "LeakyRelu", "Save", "Save"]
    assert not g.function.module.constants
    assert results(g.function)["y"] == [1, 2]


def test_replace_keeps_an_old_value_that_the_new_one_reads(g):
    add = g.function.nodes[1]
    replace(add.result, g.abs(add.result))
    assert results(g.function)["y"] == [2, 3]


def test_erase_dead_leaves_side_effects_and_other_functions_constants(g):
    x, c = g.function.nodes[0].input, g.function.nodes[1].rhs
    other = GraphBuilder(g.function.module.create_function("other"))
    other.exp(other.mul(c, x))
    assert [node.kind for node in erase_dead(other.function)] == ["Exp", "Mul"]
    assert erase_dead(g.function) == [] and list(g.function.module.constants) == ["c"]


def test_a_transaction_takes_back_every_kind_of_edit(g):
    function, module = g.function, g.function.module
    neg, add, leaky, save, _ = function.nodes
    before = sorted(str(module).splitlines())
    with pytest.raises(KeyError), Transaction(module):
        leaky.set_member("alpha", 0.25)
        leaky.set_predicate(g.placeholder("p", "bool", ()))
        with Transaction(module) as inner:
            replace(add.result, g.mul(neg.input, 7))
            assert [node.kind for node in inner.added] == ["Mul"]
        function.erase(save)
        function.clone("copy")
        raise KeyError
    module.verify()
    assert sorted(str(module).splitlines()) == before
    assert list(results(function).items()) == [("y", [2, -1.5]), ("z", [1, -2])]


def test_a_block_can_roll_back_and_go_on(g):
    x = g.function.nodes[0].input
    with Transaction(g.function.module) as transaction:
        g.save("dropped", g.exp(x))
        transaction.roll_back()
        g.save("kept", g.abs(x))
    assert list(g.function.outputs) == ["y", "z", "kept"]
    assert "dropped" not in g.function.module.placeholders
