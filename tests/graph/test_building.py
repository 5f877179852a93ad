"""The builder, type inference and what a node can do."""

import numpy as np
import pytest

import nodegen_ops as ops
import nodegen_runtime as rt
from helpers import new_builder, run


@pytest.fixture
def g():
    return new_builder()


@pytest.fixture
def x(g):
    return g.placeholder("x", "float32", (2, 3))


def test_types_are_inferred_with_broadcasting(g, x):
    assert g.add(x, g.placeholder("y", "float32", (4, 1, 1))).shape == (4, 2, 3)
    assert g.lt(x, 0).type == rt.TensorType(bool, (2, 3))
    assert g.matmul(g.splat([5, 1, 4, 2], 1), g.broadcast(x, [7, 2, 3])).shape == (5, 7, 4, 3)


def test_a_number_takes_the_type_of_its_partner():
    found = run(lambda g, x: g.sub(3, x), np.array([1, 5], np.int8))
    assert (found.dtype, found.tolist()) == (np.int8, [2, -2])


BAD = {
    "input 'rhs' expects T[*shape], found float32[4]: shape must broadcast with [2, 3]": (
        lambda g, x: g.add(x, g.splat([4], 1))
    ),
    "found float64[]: T is float32 from 'lhs'": lambda g, x: g.add(x, g.scalar(1, "float64")),
    "Exp: input 'input' expects T[*shape], found bool[2, 3]: T must be a float type": (
        lambda g, x: g.exp(g.lt(x, 0))
    ),
    "Add: input 'rhs': 1.5 is not a value of int32": lambda g, x: g.add(
        g.convert_to(x, "int32"), 1.5
    ),
    "-1 is not a value of uint8": lambda g, x: g.add(g.convert_to(x, "uint8"), -1),
    "wrap it in `constant`": lambda g, x: g.add(x, np.ones(3, np.float32)),
    "Concat: 'tensors' expects a list": lambda g, x: g.concat(x),
    "the rank must be at least 2": lambda g, x: g.matmul(x, g.splat([3], 1)),
    "axis 2 is out of range for rank 2": lambda g, x: g.sum(x, [2]),
    "did you mean 'float32'?": lambda g, x: g.placeholder("y", "flaot32", []),
    "already has a placeholder named 'x'": lambda g, x: g.placeholder("x", "float32", []),
    "negative dimension": lambda g, x: g.placeholder("y", "float32", [-1]),
    "rank 33 is past the limit": lambda g, x: g.reshape(x, [6] + [1] * 32),
    "Save: input 'output' expects": lambda g, x: g.save("x", g.sum(x, [0])),
    "is not a value of function 'main'": lambda g, x: g.relu(new_builder().splat([1], 1)),
    "a predicate must be bool": lambda g, x: g.relu(x).node.set_predicate(x),
    "is not a value of function": lambda g, x: g.relu(x).node.set_input(
        0, new_builder().splat([2, 3], 1)
    ),
    "a name is a string": lambda g, x: g.relu(x, name=3),
}


@pytest.mark.parametrize("message", BAD)
def test_a_bad_build_says_what_is_wrong(g, x, message):
    with pytest.raises(rt.GraphError) as caught:
        BAD[message](g, x)
    assert message in str(caught.value)
    g.function.verify()


def test_named_and_indexed_access(g, x):
    pool = g.max_pool(g.reshape(x, [1, 2, 3]), [2], name="pool")
    node = pool.result.node
    assert (node.kind, node.name, node.kernels) == ("MaxPool", "pool", (2,))
    assert node.result_names == ["result", "argmax"]
    assert node.results[ops.MaxPoolNode.argmax.index] is node.argmax is pool.argmax
    assert node.inputs[ops.MaxPoolNode.input.index] is node.input
    assert ops.OPSET.nodes["MaxPool"] is type(node)


SLIPS = {
    "no input 'input'": lambda g, x: g.relu(x).node.set_input("input", x),
    "is not a node of": lambda g, x: g.function.erase(g.relu(x)),
    "which is no value": lambda g, x: x.replace_all_uses_with(1),
    "did you mean 'nodegen_ops'": lambda g, x: g.function.builder("nodegen_op"),
    "None is not a value of float32": lambda g, x: g.scalar(None, "float32"),
    "too large for a float": lambda g, x: g.leaky_relu(x, 10**400),
    "takes a list of values": lambda g, x: rt.evaluate(x),
    "binding 'x'": lambda g, x: rt.Bindings({"x": [[1], [2, 3]]}),
    "an instance of Hook": lambda g, x: rt.compile(g.function).run(hook=print),
}


@pytest.mark.parametrize("message", SLIPS)
def test_a_slip_is_one_of_our_errors(g, x, message):
    with pytest.raises(rt.NodegenError, match=message):
        SLIPS[message](g, x)


def test_use_lists_follow_every_change(g, x):
    y, flag = g.relu(x), g.lt(x, 0)
    square = g.mul(y, y).node
    square.set_input(1, x)
    assert square in x.users and y.users == [square]
    with pytest.raises(rt.GraphError):
        square.set_input(1, g.broadcast(x, [2, 2, 3]))
    with pytest.raises(rt.GraphError, match="uses it"):
        g.function.erase(y.node)
    square.set_predicate(flag)
    other = g.gt(x, 0)
    flag.replace_all_uses_with(other)
    y.replace_all_uses_with(x)
    assert (square.inputs, square.predicate, y.users, flag.users) == ([x, x], other, [], [])
    g.function.erase(y.node)
    g.function.verify()


def test_a_cycle_fails_verification(g, x):
    first = g.relu(x)
    first.node.set_input(0, g.neg(first))
    with pytest.raises(rt.GraphError, match="has a cycle"):
        g.function.verify()


def test_equality_compares_floats_by_their_bits(g, x):
    def node(alpha):
        return g.leaky_relu(x, alpha).node

    assert node(np.nan).is_equal(node(float("nan")))
    assert not node(0.0).is_equal(node(-0.0))
    assert node(0.5).structural_hash() == node(0.5).clone().structural_hash()
    assert node(0.5) != node(0.5)


def test_a_walk_reaches_the_predicate_and_each_node_once(g, x):
    events = []

    class Recorder(rt.Walker):
        def pre(self, parent, node):
            events.append(f"<{node.name}")

        def post(self, parent, node):
            events.append(f"{node.name}>")

    with g.predicated(g.lt(x, x)):
        root = g.relu(x).node
    root.visit(Recorder())
    assert " ".join(events) == "<relu <x x> <lt lt> relu>"


def test_a_clone_uses_the_cloned_predicate(g, x):
    flag = g.lt(x, 0)
    with g.predicated(flag):
        y = g.relu(x)
    mapping = {}
    copy = g.function.clone("copy", mapping)
    assert mapping[y].node.predicate is mapping[flag] is not flag
    assert mapping[x] is x
    assert str(copy) == str(g.function).replace("main", "copy")


def test_the_text_dump(g, x):
    g.save("y", g.sum(g.mul(x, 2), [1], name="total"))
    assert str(g.function).splitlines() == [
        "nodegen 1",
        "",
        "%x = placeholder : float32[2, 3]",
        "%y = placeholder : float32[2]",
        "%literal = constant 2.0 : float32[]",
        "",
        "function main uses(nodegen_ops) {",
        "  %mul = Mul(%x, %literal) : float32[2, 3]",
        "  %total = BatchedReduceAdd(%mul, axes=[1]) : float32[2]",
        "  %save = Save(%total, %y)",
        "}",
    ]
