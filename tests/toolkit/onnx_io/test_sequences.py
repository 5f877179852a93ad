"""Sequences of tensors, in the forms that PyTorch exports, against onnxruntime."""

import numpy as np
import pytest

import nodegen_runtime as rt
from nodegen_ops.onnx import backend, load
from onnx_text import parse, peer, write

X = np.arange(24, dtype="f").reshape(4, 6)
CONSTANTS = """int64 zero = {0}, int64 one = {1}, int64 three = {3}, int64 four = {4},
int64 last = {-1}, int64[2] parts = {1, 5}, int64[1] axes = {0}, bool yes = {1}"""
APPENDING = """none = SequenceEmpty() {first}
all = Loop({count}, yes, {start}) <
    body = step (int64 i, bool go, seq(float[]) some) => (bool on, seq(float[]) more) {{
        on = Identity(go) {nodes}
    }}
>
y = ConcatFromSequence<axis={axis}>(all)"""


def appending(nodes, count="k", axis=0, first=""):
    start = "first" if first else "none"
    return APPENDING.format(nodes=nodes, count=count, axis=axis, first=first, start=start)


def model_of(nodes):
    return parse(f"g (float[n,m] x, int64 k) => (float[] y) <{CONSTANTS}> {{ {nodes} }}")


def check(folder, nodes, arrays, shapes, engine="interpreter"):
    model = model_of(nodes)
    program = rt.compile(load(write(folder, model), shapes).functions["main"], engine)
    for x in arrays:
        feeds = {"x": x, "k": np.array(2)}
        for runner in (program, backend.prepare(model)):
            np.testing.assert_array_equal(
                runner.run(feeds)["y"], peer(model, feeds)["y"], strict=True
            )


@pytest.mark.parametrize(
    "nodes",
    [
        """s = SplitToSequence<axis=-1>(x, three)
        a = SequenceAt(s, zero) b = SequenceAt(s, one) y = Mul(a, b)""",
        "s = SplitToSequence<axis=1>(x, four) y = SequenceAt(s, last)",
        "s = SplitToSequence<axis=1>(x, four) y = ConcatFromSequence<axis=-1>(s)",
        "s = SplitToSequence<keepdims=0>(x) y = SequenceAt(s, k)",
        "s = SplitToSequence<axis=1>(x) y = SequenceAt(s, k)",
        "s = SplitToSequence<axis=1>(x) y = ConcatFromSequence<axis=0>(s)",
        "s = SplitToSequence<keepdims=0>(x) y = ConcatFromSequence<axis=-1, new_axis=1>(s)",
        "s = SplitToSequence(x, three) t = Identity(s) c = SequenceLength(t) y = Cast<to=1>(c)",
        "a = Neg(x) s = SequenceConstruct(x, x, a) y = SequenceAt(s, k)",
        """a = Neg(x) s = SequenceConstruct(x, x) t = SequenceInsert(s, a, last)
        u = SequenceErase(t, zero) y = ConcatFromSequence<axis=1, new_axis=1>(u)""",
        """a = ReduceSum(x, axes) s = SequenceConstruct(x, a)
        t = SequenceMap(s, a) <body = each (float[] u, float[] v) => (float[] w) { w = Sub(u, v) }>
        y = ConcatFromSequence<axis=0>(t)""",
        """flag = Greater(k, one) s = SequenceConstruct(x) a = ReduceSum(x, axes)
        t = If(flag) <
            then_branch = first () => (seq(float[]) b) { b = SequenceInsert(s, a) },
            else_branch = second () => (seq(float[]) c) { c = SequenceConstruct(x, x) }
        >
        y = ConcatFromSequence<axis=0>(t)""",
        appending("row = Gather(x, i) more = SequenceInsert(some, row)"),
        appending(
            "a = Neg(x) b = SequenceInsert(some, a) more = SequenceInsert(b, x)",
            "k",
            1,
            "first = SequenceConstruct(x)",
        ),
        appending(
            "end = Unsqueeze(i, axes) a = Slice(x, axes, end) more = SequenceInsert(some, a)",
            "three",
        ),
        appending(
            "a = SequenceAt(some, last) b = Add(a, a) more = SequenceInsert(some, b, zero)",
            "three",
            0,
            "first = SequenceConstruct(x)",
        ),
    ],
)
def test_with_fixed_and_with_varying_sizes(tmp_path, nodes):
    check(tmp_path, nodes, [X], {"n": 4, "m": 6})
    check(tmp_path, nodes, [X, X[:3]], {"n": rt.Dim("n"), "m": rt.Dim("m", example=6)})


def test_parts_of_given_sizes(tmp_path):
    nodes = "s = SplitToSequence<axis=1>(x, parts) t = SequenceErase(s) y = SequenceAt(t, last)"
    check(tmp_path, nodes, [X], {"n": 4, "m": 6})


@pytest.mark.parametrize("engine", ["interpreter", "c"])
def test_an_embedding_bag(tmp_path, engine):
    """A loop without a count slices the offsets by its state, and appends each bag's sum."""
    text = """g (float[8,3] rows, int64[bags] offsets) => (float[] y)
    <int64[1] zero = {0}, int64[1] one = {1}, int64[1] eight = {8}, bool yes = {1}> {
        bags = Shape(offsets) edges = Concat<axis=0>(offsets, eight) none = SequenceEmpty()
        all, end = Loop(count, yes, none, zero) <
            body = step (int64 i, bool go, seq(float[]) some, int64[1] at)
            => (bool[1] on, seq(float[]) more, int64[1] next) {
                next = Add(at, one) after = Add(next, one)
                start = Slice(edges, at, next) stop = Slice(edges, next, after)
                bag = Slice(rows, start, stop) sum = ReduceSum(bag, zero)
                more = SequenceInsert(some, sum) on = Less(next, bags)
            }
        >
        y = ConcatFromSequence<axis=0>(all)
    }"""
    model = parse(text)
    # Older parsers cannot leave out a first input.
    model.graph.node[3].input[0] = ""
    module = load(write(tmp_path, model), {"bags": rt.Dim("bags")})
    program, rows = rt.compile(module.functions["main"], engine), X.reshape(8, 3)
    for offsets in ([0, 3, 3, 6], [0, 2]):
        expected = [rows[a:b].sum(0) for a, b in zip(offsets, [*offsets[1:], 8], strict=True)]
        found = program.run({"rows": rows, "offsets": np.int64(offsets)})["y"]
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("s = SequenceConstruct(x) y = SequenceAt(s, one)", "a position within 1 items"),
        ("s = SequenceConstruct(x) y = Neg(s)", "Neg node 'y': this form of the op is not supp"),
        ("y = SequenceConstruct(x)", "a sequence is not supported as an output"),
        (
            "s = SplitToSequence(x) t = SequenceErase(s) y = SequenceAt(t, zero)",
            "SequenceErase node 't': the length of the sequence must be known at import, but is n",
        ),
        (appending("more = SequenceInsert(some, x, zero)"), "can only append to a sequence"),
    ],
)
def test_what_is_refused(tmp_path, nodes, message):
    with pytest.raises(rt.ModelError, match=message):
        load(write(tmp_path, model_of(nodes)), {"n": rt.Dim("n"), "m": 6})
