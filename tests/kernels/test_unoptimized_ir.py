"""The IR that each op gets before any pass, without allocations and members."""

import re

import pytest

import nodegen_runtime as rt
from helpers import new_builder

INPUTS = {
    "x": ("float32", (2, 3)),
    "y": ("float32", (2, 3)),
    "row": ("float32", (1, 3)),
    "pair": ("float32", (2,)),
    "bins": ("float32", (8,)),
    "image": ("float32", (1, 2, 4)),
    "filter": ("float32", (2, 2, 3)),
    "i": ("int64", (2,)),
    "lengths": ("int64", (3,)),
    "at": ("int64", (1, 1)),
}


def compiled(build, wrt=(), optimize=False):
    """Saves `build(g, **placeholders)` to `out` and, of its sum, the gradient of each of `wrt`."""
    g = new_builder()
    values = {name: g.placeholder(name, *type) for name, type in INPUTS.items()}
    code = build.__code__
    result = build(g, *(values[name] for name in code.co_varnames[1 : code.co_argcount]))
    if isinstance(result, rt.Value):
        g.save("out", result)
    if wrt:
        grads = g.gradients(g.sum(result, range(result.ndim)), [values[name] for name in wrt])
        for name, grad in zip(wrt, grads, strict=True):
            g.save(f"d{name}", grad)
    return rt.compile(g.function, optimize=optimize, externals={"f": abs}).ir


def text(insts):
    """One line each. Buffers that have no placeholder's or view's name are numbered."""
    numbers = {}

    def rename(match):
        name = match[1]
        is_named = name.removeprefix("d").partition(".")[0] in (*INPUTS, "out")
        return name if is_named else numbers.setdefault(name, f"t{len(numbers)}")

    lines = [
        str(inst).partition(" = ")[2].partition(" from ")[0].partition(" {")[0] for inst in insts
    ]
    return [re.sub(r"%([\w.]+)", rename, line).replace("@", "") for line in lines]


SAVE = "copy out out, in t0"
FORWARD = {
    "Save": (lambda g, x: x, ["copy out out, in x"]),
    "Reshape": (lambda g, x: g.reshape(x, [6]), ["copy out t0, in x.view", SAVE]),
    "Concat": (
        lambda g, x, y: g.concat([x, x, x, y]),
        ["touch out t0", "inserttensor inout t0, in x", "inserttensor inout t0, in y", SAVE],
    ),
    "Slice": (lambda g, x: g.slice(x, [0, 1], [2, 2]), ["extracttensor out t0, in x", SAVE]),
    "InsertTensor": (
        lambda g, x, row: g.insert_tensor(x, row, [1, 0]),
        ["copy out t0, in x", "inserttensor inout t0, in row", SAVE],
    ),
    "InsertTensor that covers": (
        lambda g, x, row: g.insert_tensor(x, row, [0, 0], count=2),
        ["touch out t0", "inserttensor inout t0, in row", SAVE],
    ),
    "ScatterData": (
        lambda g, x, at, row: g.scatter_data(x, at, row),
        ["copy out t0, in x", "scatterdata inout t0, in at, in row", SAVE],
    ),
    "SoftMax": (lambda g, x: g.softmax(x), ["softmax out t0, in x", SAVE]),
    "CollectRpnProposals": (
        lambda g, x, y, pair: g.collect_rpn_proposals([x, y], [pair, pair], 1, 2, 3),
        ["collectrpnproposals out t0, in x, in y, in pair, in pair", SAVE],
    ),
    "QuantizationProfile": (
        lambda g, x, bins, pair: g.quantization_profile(x, bins, pair),
        ["quantizationprofile in x, inout bins, inout pair"],
    ),
    "TraceEvent": (lambda g, i: g.trace_event(i, 1), ["traceevent inout i"]),
    "ExternalFunctionCall": (
        lambda g, x, y: g.external_function_call([x, y], result_type=x.type, function_name="f"),
        ["externalfunctioncall out t0, in x, in y", SAVE],
    ),
}


@pytest.mark.parametrize("op", FORWARD)
def test_forward(op):
    build, expected = FORWARD[op]
    assert text(compiled(build).body) == expected


PAIRS = {
    "Convolution": (
        lambda g, image, filter, pair: g.convolution(image, filter, pair),
        ["image"],
        "convolution out t0, in image, in filter, in pair, scratch t1",
        "convolutiongrad in t0, in image, in filter, in t2, out t3, out t4, out t5",
    ),
    "MaxPool": (
        lambda g, image: g.max_pool(image, [2]).result,
        ["image"],
        "maxpool out t0, out t1, in image",
        "maxpoolgrad in t1, in t2, out t3",
    ),
    "AvgPool": (
        lambda g, image: g.avg_pool(image, [2]),
        ["image"],
        "avgpool out t0, in image",
        "avgpoolgrad in t1, out t2",
    ),
    "AdaptiveAvgPool": (
        lambda g, image: g.adaptive_avg_pool(image, [3]),
        ["image"],
        "adaptiveavgpool out t0, in image",
        "adaptiveavgpoolgrad in t1, out t2",
    ),
    "LocalResponseNormalization": (
        lambda g, x: g.local_response_norm(x),
        ["x"],
        "localresponsenormalization out t0, in x, out t1",
        "localresponsenormalizationgrad in t0, in x, in t1, in t2, out t3",
    ),
    "CrossEntropyLoss": (
        lambda g, x, i: g.cross_entropy_loss(x, i),
        ["x"],
        "crossentropyloss out t0, in x, in i",
        "crossentropylossgrad in x, in i, in t1, out t2",
    ),
    "TopK": (
        lambda g, x: g.topk(x, 2).values,
        ["x"],
        "topk out t0, out t1, in x, scratch t2",
        "topkgrad in t1, in t3, out t4",
    ),
    "SparseLengthsSum": (
        lambda g, x, i, lengths: g.sparse_lengths_sum(x, i, lengths),
        ["x"],
        "sparselengthssum out t0, in x, in i, in lengths",
        "sparselengthssumgrad in i, in lengths, in t1, out t2",
    ),
    "SparseLengthsWeightedSum": (
        lambda g, x, pair, i, lengths: g.sparse_lengths_weighted_sum(x, pair, i, lengths),
        ["x", "pair"],
        "sparselengthsweightedsum out t0, in x, in pair, in i, in lengths",
        "sparselengthsweightedsumgrad in x, in pair, in i, in lengths, in t1, out t2, out t3",
    ),
    "BatchedPairwiseDotProduct": (
        lambda g, x, y: g.batched_pairwise_dot_product([x, y, x]),
        ["x", "y"],
        "batchedpairwisedotproduct out t0, in x, in y, in x",
        "batchedpairwisedotproductgrad in x, in y, in x, in t1, out t2, out t3, out t4",
    ),
}


@pytest.mark.parametrize("op", PAIRS)
def test_forward_and_gradient(op):
    build, wrt, *expected = PAIRS[op]
    assert text(inst for inst in compiled(build, wrt).body if inst.kind.startswith(op)) == expected


def test_a_constant_and_a_placeholder_are_weights():
    ir = compiled(lambda g, x: g.convert_to(g.constant("c", [1.0]), x.dtype))
    assert {weight.name: weight.is_constant for weight in ir.weights} == {"c": True, "out": False}


def test_a_run_of_one_input_is_one_insert():
    inserts = list(compiled(FORWARD["Concat"][0]).body)[1:3]
    assert [(inst.starts, inst.count) for inst in inserts] == [((0, 0), 3), ((6, 0), 1)]


def test_the_optimizer_removes_the_copy_of_a_reshape():
    ir = compiled(lambda g, x: g.softmax(g.reshape(x, [6])), optimize=True)
    (line,) = text(ir.body)
    assert line.startswith("softmax out out, in x.view")


def test_local_response_normalization_is_not_in_place():
    ir = compiled(lambda g, x: g.softmax(g.local_response_norm(g.softmax(x))), optimize=True)
    (inst,) = [inst for inst in ir.body if inst.kind == "LocalResponseNormalization"]
    assert inst.dest is not inst.src
