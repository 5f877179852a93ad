"""Modules and IR go to text and back, with equal text and equal results."""

import struct
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

import nodegen_c_ops
import nodegen_ops
import nodegen_runtime as rt
from helpers import new_builder
from nodegen_runtime.tensor import DTYPES
from nodegen_toolkit import text
from random_graphs import random_graph
from text_checks import check_round_trips, reloaded


@pytest.mark.parametrize("first", range(0, 150, 50))
def test_random_graphs(first):
    for seed in range(first, first + 50):
        check_round_trips(*random_graph(seed))


@pytest.mark.parametrize("seed", range(3))
def test_random_graphs_on_the_c_backend(seed):
    check_round_trips(*random_graph(seed), [nodegen_c_ops], "c")


def test_a_training_step_with_its_state():
    g = new_builder()
    x = g.placeholder("x", "float32", (1, 1, 4))
    w = g.placeholder("w", "float32", (1, 1, 2), trainable=True)
    pooled = g.max_pool(g.convolution(x, w, fused_activation="tanh"), [2]).result
    step = g.differentiate(g.sum(pooled, [0, 1, 2]), 0.1, momentum=0.5)
    feeds = {name: np.full(type.shape, 0.25, "f") for name, type in step.inputs.items()}
    check_round_trips(step, feeds)
    assert reloaded(step.module).placeholders["w"].trainable


@pytest.mark.parametrize("size", [0, 1, 5, 64, 300])
@pytest.mark.parametrize("dtype", DTYPES)
def test_constants_keep_their_bits(dtype, size):
    random, module = np.random.default_rng(size), rt.Module()
    arrays = [
        np.frombuffer(random.bytes(size * DTYPES[dtype].itemsize), DTYPES[dtype]) for _ in range(20)
    ]
    if "float" in dtype:
        arrays.append(np.array([[np.nan, -np.inf], [-0.0, 0.1]], DTYPES[dtype]))
    for array in arrays:
        module.create_constant("c", array)
    found = [node.payload for node in reloaded(module).constants.values()]
    assert [(a.dtype, a.shape, a.tobytes()) for a in found] == [
        (a.dtype, a.shape, a.tobytes()) for a in arrays
    ]


@pytest.mark.parametrize(
    "bits", ["7ff8000000000000", "fff8000000000123", "8000000000000000", "0000000000000001"]
)
def test_float_members_keep_their_bits(bits):
    g = new_builder()
    g.splat([1], struct.unpack(">d", bytes.fromhex(bits))[0])
    (node,) = reloaded(g.function).functions["main"].nodes
    assert struct.pack(">d", node.value).hex() == bits


@pytest.mark.parametrize(
    "name",
    [
        "x",
        "a b",
        "x:0",
        '"\\',
        "größe",
        "line\nbreak\u2028",
        "// no",
        "\udc80",
        "1e5",
        "none",
        "alloc",
    ],
)
def test_any_name_stays_even_where_others_have_it_too(name):
    g = nodegen_ops.GraphBuilder(rt.Module().create_function(name))
    total = g.add(
        g.placeholder(name, "float32", (2,)), g.constant(name, np.ones(2, "f")), name=name
    )
    g.save("y", g.topk(total, 1, name=f"{name}!").indices)
    rt.set_origins(total.node, [name, "other"])
    check_round_trips(g.function, {name: np.float32([1, 2])})
    node = reloaded(g.function).functions[name].nodes[0]
    assert (node.name, node.lhs.name, node.rhs.name, *rt.origins(node)) == (*[name] * 4, "other")


def test_packs_that_share_a_name_are_told_apart(make_pack):
    spec = "nodes: {{Relu: {{base: unary, compute: input + {}}}}}"
    packs = [
        import_module(make_pack(name, spec.format(n))) for name, n in (("plus1", 1), ("plus2", 2))
    ]
    function = rt.Module().create_function("main")
    value = function.module.create_placeholder("x", "float32", (1,))
    for pack in (nodegen_ops, *packs):
        value = pack.GraphBuilder(function).relu(value)
    nodegen_ops.GraphBuilder(function).save("y", value)
    assert check_round_trips(function, {"x": np.float32([-5])}, packs)["y"].tolist() == [3]
    with pytest.raises(text.ParseError, match="needs the pack 'plus2_ops'"):
        text.loads(text.dumps(function), packs[:1])


def test_what_could_not_be_read_back_is_refused_but_still_shown():
    class StrayNode(rt.Node):
        has_side_effects = True

    g = new_builder()
    g.create(StrayNode, [])
    with pytest.raises(
        rt.ModelError, match="cannot write Stray %node: it is in no attached op set"
    ):
        text.dumps(g.function)
    assert "%node = Stray()" in str(g.function)


BY_HAND = Path(__file__).with_name("by_hand.nodegen").read_text("utf-8")
SPELLINGS = {
    "as it is": lambda clean: clean,
    "BOM and CRLF": lambda clean: "\ufeff" + clean.replace("\n", "\r\n"),
    "tabs and no-break spaces": lambda clean: clean.replace("  ", "\t").replace(" = ", "\xa0=\xa0"),
    "no spaces": lambda clean: clean.replace(", ", ",").replace(" = ", "=").replace(" : ", ":"),
    "a version": lambda clean: f"\n nodegen 1 \n{clean.rstrip()}",
    "other numbers": lambda clean: clean.replace("0.5", "+5E-1")
    .replace("10", "0x0_a")
    .replace("k=1", "k=01"),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_text_written_by_hand(spelling):
    module = text.loads(SPELLINGS[spelling](BY_HAND))
    assert text.dumps(module) == text.dumps(text.loads(BY_HAND))
    outputs = rt.compile(module.functions["main"]).run({"x": np.float32([[1, -1]])})
    # x @ w + b is [-1, 8], halved below zero, and joined with its own double.
    assert outputs["y"].tolist() == [[-0.5, 8, -1, 16]] and outputs["where"].tolist() == [[3]]
