"""Exports whose sizes vary: they serve all that the function takes, and refuse the others."""

import numpy as np
import onnx
import pytest

import nodegen_runtime as rt
from exported_graphs import exported, opened
from helpers import new_builder
from nodegen_ops.onnx import load
from nodegen_toolkit import text
from onnx_text import parse, peer, write
from single_op import floats
from varying_modules import builder_of

N = rt.Dim("n", example=12)


def on_lengths(function):
    """A function from the length of each vector input to the export's outputs for 1, 2, 3, ..."""
    run = opened(exported(function))
    return lambda **lengths: {
        name: array.tolist()
        for name, array in run(
            {name: np.arange(1, n + 1, dtype="f") for name, n in lengths.items()}
        ).items()
    }


def test_a_guard_of_the_function_is_checked_also_after_an_import(tmp_path):
    g = new_builder()
    g.save("y", g.neg(g.placeholder("x", "float32", (N,))))
    source = text.dumps(g.function).replace("\n}", '\n  assume "n != 3"\n}')
    function = text.loads(source).functions["main"]
    run = on_lengths(function)
    assert run(x=2) == {"y": [-1, -2]}
    with pytest.raises(Exception, match="the model is for sizes with n != 3"):
        run(x=3)
    program = rt.compile(load(write(tmp_path, exported(function)), {"n": N}).functions["main"])
    assert program.run({"x": np.ones(2, "f")})["y"].tolist() == [-1, -1]
    with pytest.raises(rt.RunError):
        program.run({"x": np.ones(3, "f")})


def test_a_slice_from_a_place_that_may_be_negative_serves_both_signs(tmp_path):
    model = """g (float[n] x) => (float y) <int64[1] eight = {8}> {
        end = Shape(x)
        start = Sub(end, eight)
        last = Slice(x, start, end)
        y = ReduceSum<keepdims = 0>(last)
    }"""
    run = on_lengths(load(write(tmp_path, model), {"n": N}).functions["main"])
    assert [run(x=length)["y"] for length in (2, 5, 8, 10)] == [3, 12, 36, 52]


def test_bounds_and_what_an_op_requires_are_checked():
    g = new_builder()
    x = g.placeholder("x", "float32", (rt.Dim("n", 9, min=1),))
    g.save("y", g.sum(g.slice(x, [0], [3]), [0]))
    g.save("kept", g.compress(x, g.gt(x, 2), rt.Dim("kept", 4)))
    run = on_lengths(g.function)
    assert run(x=4) == {"y": 6, "kept": [3, 4]}
    for length, guard in [(2, "n >= 3"), (7, "kept <= 4"), (10, "(n <= 9|kept <= 4)")]:
        with pytest.raises(Exception, match=f"the model is for sizes with {guard}"):
            run(x=length)


def test_a_member_that_must_not_be_negative_is_checked():
    g = new_builder()
    g.save("y", g.slice(g.placeholder("x", "float32", (N,)), [N - 3], [N]))
    run = on_lengths(g.function)
    assert run(x=4) == {"y": [2, 3, 4]}
    with pytest.raises(Exception, match="the model is for sizes with n >= 3"):
        run(x=2)


def test_a_scan_may_have_no_steps():
    g, b = new_builder(), builder_of("add")
    total = b.add(
        b.placeholder("total", "float32", ()), b.exp(b.placeholder("item", "float32", ()))
    )
    b.save("next", total)
    b.save("seen", total)
    x = g.splat([g.placeholder("x", "float32", (N,)).size], 0)
    for name, value in zip(
        ["last", "seen"], g.scan([x], [g.scalar(5, "float32")], body=b.function), strict=True
    ):
        g.save(name, value)
    run = on_lengths(g.function)
    assert [run(x=0), run(x=2)] == [{"last": 5, "seen": []}, {"last": 7, "seen": [6, 7]}]


def test_a_scan_without_steps_does_not_run_its_body():
    g, b = new_builder(), builder_of("look_up")
    item = b.placeholder("item", "float32", ())
    place = b.convert_to(b.sub(item, 3), "int64")
    b.save("found", b.gather(b.constant("table", np.float32([[10, 11], [20, 21]])), place))
    (found,) = g.scan([g.placeholder("x", "float32", (N,))], body=b.function)
    g.save("y", found)
    run = opened(exported(g.function))
    assert run({"x": np.float32([4, 3])})["y"].tolist() == [[20, 21], [10, 11]]
    assert run({"x": np.float32([])})["y"].shape == (0, 2)


def test_sizes_without_conditions_cost_no_nodes():
    g = new_builder()
    g.save("y", g.relu(g.placeholder("x", "float32", (N, 3))))
    assert [node.op_type for node in exported(g.function).graph.node] == ["Relu"]


def test_a_size_of_1_still_broadcasts():
    g = new_builder()
    x, z = (g.placeholder(name, "float32", (rt.Dim(name, example=4),)) for name in "xz")
    g.save("y", g.add(x, z))
    run = on_lengths(g.function)
    assert run(x=2, z=2) == {"y": [2, 4]} and run(x=2, z=1) == run(x=1, z=2) == {"y": [2, 3]}


def test_an_axis_that_is_an_expression_tells_its_dim_and_is_checked():
    g = new_builder()
    g.save("y", g.slice(g.placeholder("x", "float32", (2 * N + 1,)), [0], [N]))
    run = on_lengths(g.function)
    assert run(x=5) == {"y": [1, 2]}
    with pytest.raises(Exception, match=r"axis 0 of x must have the size 2 \* n \+ 1"):
        run(x=4)


def test_a_branch_checks_its_own_conditions_only_when_it_runs():
    g, first, second = new_builder(), builder_of("first"), builder_of("second")
    total = first.sum(first.placeholder("x", "float32", (N,)), [0])
    first.save("y", first.assert_that(total, first.lt(total, 7), "the sum is too large"))
    second.save(
        "y", second.sum(second.slice(second.placeholder("x", "float32", (N,)), [0], [3]), [0])
    )
    flag, x = g.placeholder("flag", "bool", ()), g.placeholder("x", "float32", (N,))
    g.save("y", g.branch(flag, [x], then_branch=first.function, else_branch=second.function)[0])
    run = opened(exported(g.function))
    assert run({"flag": True, "x": np.ones(2, "f")})["y"] == 2
    assert run({"flag": False, "x": np.ones(9, "f")})["y"] == 3
    for flag, length, message in [(True, 9, "the sum is too large"), (False, 2, "with n >= 3")]:
        with pytest.raises(Exception, match=message):
            run({"flag": flag, "x": np.ones(length, "f")})


COORDINATES = "coordinate_transformation_mode"
NODES = {
    "nearest": "Resize<nearest_mode = 'floor'>(x, , scales)",
    "linear": "Resize<mode = 'linear'>(x, , scales)",
    "cubic": f"Resize<mode = 'cubic', {COORDINATES} = 'align_corners'>(x, , , sizes)",
    "antialias": "Resize<mode = 'linear', antialias = 1>(x, , , sizes)",
    "crop": f"Resize<mode = 'linear', {COORDINATES} = 'tf_crop_and_resize'>(x, roi, , sizes)",
    "largest": "MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>(x)",
    "overhang": "MaxPool<kernel_shape = [3, 2], strides = [2, 2], ceil_mode = 1>(x)",
    "mean": "AveragePool<kernel_shape = [2, 2], strides = [2, 2]>(x)",
    "padded": "AveragePool<kernel_shape = [3, 3], strides = [2, 2], auto_pad = 'SAME_UPPER'>(x)",
    "whole": "GlobalAveragePool(x)",
    "same": "Conv<strides = [2, 2], auto_pad = 'SAME_UPPER'>(x, w)",
    "reflected": "Pad<mode = 'reflect'>(x, pads)",
    "scattered": "ScatterND(x, first, negated)",
    "backwards": """Scan<num_scan_inputs = 1, scan_input_axes = [2], scan_input_directions = [1],
        body = step (float[1, 2, W] row) => (float[1, 2, W] twice) { twice = Add(row, row) }>(x)""",
}


def test_one_export_serves_images_of_any_size(tmp_path):
    lines = "\n".join(f"{name} = {node}" for name, node in NODES.items()).replace("'", '"')
    model = parse(f"""g (float[1, 2, H, W] x) => ({", ".join(NODES)})
        <float[4] scales = {{1, 1, 2, 1.5}}, int64[4] sizes = {{1, 2, 4, 3}},
        int64[1, 1] first = {{0}}, int64[8] pads = {{0, 0, 2, 1, 0, 0, 1, 2}},
        float[8] roi = {{0, 0, 0.25, -0.2, 1, 1, 1, 0.9}}>
        {{ negated = Neg(x) \n {lines} }}""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(floats(3, 2, 3, 3), "w"))
    dims = {"H": rt.Dim("h"), "W": rt.Dim("w")}
    again = exported(load(write(tmp_path, model), dims).functions["main"])
    assert {"MaxPool", "AveragePool", "Conv"} <= {node.op_type for node in again.graph.node}
    run = opened(again)
    for size in [(3, 4), (8, 6), (13, 10)]:
        feeds = {"x": floats(1, 2, *size)}
        found = run(feeds)
        for name, expected in peer(model, feeds).items():
            np.testing.assert_allclose(found[name], expected, 1e-4, 1e-5, err_msg=name, strict=True)


def test_other_ops_along_an_axis_that_varies():
    g = new_builder()
    x = g.placeholder("x", "float32", (N,))
    g.save("products", g.cumprod(x, 0, exclusive=True, reverse=True))
    g.save("cells", g.reshape(g.adaptive_avg_pool(g.reshape(x, (1, 1, N)), [2]), [2]))
    g.save("inserted", g.insert_tensor(x, g.splat([N // 2], 0), [1], steps=[2]))
    run = on_lengths(g.function)
    assert run(x=1) == {"products": [1], "cells": [1, 1], "inserted": [1]}
    assert run(x=4) == {"products": [24, 12, 4, 1], "cells": [1.5, 3.5], "inserted": [1, 0, 3, 0]}
    assert run(x=3) == {"products": [6, 3, 1], "cells": [1.5, 2.5], "inserted": [1, 0, 3]}


def test_a_size_that_a_subgraph_works_out_also_serves_later_nodes():
    g, b = new_builder(), builder_of("count")
    b.save("ones", b.splat([b.placeholder("part", "float32", (rt.Dim("k"),)).size], 1))
    x = g.placeholder("x", "float32", (N,))
    half = g.slice(x, [0], [N], steps=[2])
    is_long = g.gt(g.sum(x, [0]), 5)
    (ones,) = g.branch(is_long, [half], then_branch=b.function, else_branch=b.function)
    g.save("y", g.concat([ones, g.splat([half.size], 7)], 0))
    assert on_lengths(g.function)(x=5) == {"y": [1, 1, 1, 7, 7, 7]}
