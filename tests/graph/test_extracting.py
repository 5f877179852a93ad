"""Some nodes of a function, as a function of their own."""

import numpy as np

import nodegen_runtime as rt
from helpers import new_builder
from nodegen_runtime.graph.copying import extract, inputs_of, read_elsewhere

X = np.float32([1, -2])


def test_the_middle_of_a_function_runs_by_itself_and_the_original_stays():
    g = new_builder()
    before = g.exp(g.placeholder("x", "float32", [2]))
    scaled = g.mul(before, g.constant("w", np.float32([2, 3])))
    summed, unused = g.add(scaled, before), g.neg(scaled)
    g.save("y", g.tanh(summed))
    nodes, text = [scaled.node, summed.node, unused.node], str(g.function)
    assert inputs_of(nodes) == [before] and read_elsewhere(nodes) == [summed]

    results = read_elsewhere(nodes, or_unread=True)
    found = rt.compile(extract(nodes, results)).run({"input 0": X})
    assert {name: array.tolist() for name, array in found.items()} == {
        "result 0": [3, -8],
        "result 1": [-2, 6],
    }
    assert str(g.function) == text


def test_a_detached_node_may_have_a_placeholder_for_a_constant():
    g = new_builder()
    node = g.sub(g.constant("w", X), g.placeholder("x", "float32", [2])).node.clone()
    program = rt.compile(extract([node], inputs=node.inputs))
    assert program.run({"input 0": 3 * X, "input 1": X})["result 0"].tolist() == [2, -4]
