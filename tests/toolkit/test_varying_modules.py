"""Whatever writes, reads or copies a module takes sizes that vary, and functions as members."""

import pickle
from importlib import import_module

import numpy as np
import onnx
import onnxruntime
import pytest

import nodegen_ops
import nodegen_runtime as rt
from helpers import new_builder
from nodegen.cli import main
from nodegen_ops.onnx import export, load, save
from nodegen_runtime import SizeError
from nodegen_toolkit import debugging, quantization, text
from nodegen_toolkit.copies import private_copy
from text_checks import reloaded
from varying_modules import (
    FUNCTIONS,
    branches,
    builder_of,
    check_runs,
    doubling,
    expressions,
    numbers,
    searches,
)


def through_text(function, folder, pack=nodegen_ops):
    return reloaded(function, [pack]).functions["main"]


def through_a_file(function, folder, pack=nodegen_ops):
    save(function.module, folder / "m.onnx")
    onnx.checker.check_model(folder / "m.onnx", full_check=True)
    module = load(folder / "m.onnx", packs=[pack])
    assert str(module) == str(function.module)
    return module.functions["main"]


def through_a_pickle(function, folder):
    return pickle.loads(pickle.dumps(function))


def through_passes_and_text(function, folder):
    copy = private_copy(function)
    rt.run_passes(copy, ["simplify", "lower", "graph"])
    return through_text(copy, folder)


def through_the_text_of_its_ir(function, folder):
    return reloaded(rt.compile(function).ir)


FILES = [through_text, through_a_file]
WAYS = [*FILES, through_a_pickle, through_passes_and_text, through_the_text_of_its_ir]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("make", FUNCTIONS)
def test_a_function_comes_back(make, way, tmp_path):
    function, runs = make()
    check_runs(way(function, tmp_path), runs)


@pytest.mark.parametrize("way", WAYS)
def test_shared_functions_stay_shared_at_the_greatest_depth(way, tmp_path):
    function, runs = doubling(32)
    back = way(function, tmp_path)
    assert str(back).count("\nmodule ") <= 32 + 64
    check_runs(back, runs)


def test_functions_nest_no_deeper():
    with pytest.raises(rt.GraphError, match="'level' is past the limit of 32 levels"):
        doubling(33)


@pytest.mark.parametrize("way", FILES)
def test_guards_and_bounds_still_refuse(way, tmp_path):
    source = text.dumps(expressions()[0]).replace("\n}", '\n  assume "n != 3"\n}')
    program = rt.compile(way(text.loads(source).functions["main"], tmp_path))
    with pytest.raises(SizeError, match="built for sizes with n != 3"):
        program.run({"x": numbers(2, 3)})
    with pytest.raises(SizeError, match="batch is 9, past its `max` of 8"):
        program.run({"x": numbers(9, 2)})


@pytest.mark.parametrize("way", FILES)
@pytest.mark.parametrize("name", ["inf", "none", "max", "float32", "e", "dim"])
def test_a_dim_may_have_the_name_of_a_word(way, name, tmp_path):
    g, n = new_builder(), rt.Dim(name)
    g.save("y", g.add(g.placeholder("x", "float32", (n,)), g.splat((n,), n)))
    check_runs(way(g.function, tmp_path), [({"x": numbers(3)}, {"y": numbers(3) + 3})])


@pytest.mark.parametrize("way", FILES)
def test_two_functions_have_dims_of_their_own(way, tmp_path):
    module = rt.Module()
    x = module.create_placeholder("x", "float32", (4,))
    for name, most in (("main", 4), ("other", 2)):
        g = nodegen_ops.GraphBuilder(module.create_function(name))
        g.save(name, g.sum(g.nonzero(x, rt.Dim("n", most)), [0, 1]))
    if way is through_text:
        back = reloaded(module)
    else:
        back = way(module.functions["main"], tmp_path).module
    assert [each.nodes[0].count.max for each in back.functions.values()] == [4, 2]


@pytest.mark.parametrize("write", [text.dumps, lambda module: save(module, "never.onnx")])
def test_two_dims_of_one_name_are_refused_but_still_shown(write, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module = rt.Module()
    for most in (2, 3):
        module.create_placeholder(f"x{most}", "bool", (rt.Dim("n", most),))
    with pytest.raises(rt.ModelError, match="two Dims are named 'n'"):
        write(module)
    assert "bool[n]" in str(module) and not list(tmp_path.iterdir())


def test_computed_sizes(make_pack, tmp_path):
    spec = """
        nodes:
          Inner:
            inputs: {input: "float32[n]"}
            results: {result: "float32[n - 2 if n > 2 else 0]"}
            element: result[i] = input[i + 1]
    """
    pack = import_module(make_pack("inner", spec))
    g = new_builder(pack.GraphBuilder)
    inner = g.inner(g.placeholder("x", "float32", (rt.Dim("n"),)))
    (size,) = inner.shape
    g.save("y", g.concat([inner, g.splat((2 * size,), 7)]))
    assert 'shape=["2 * ?1"]' in str(g.function)
    runs = [
        ({"x": np.float32([1, 2, 3])}, {"y": np.float32([2, 7, 7])}),
        ({"x": np.float32([1])}, {"y": np.float32([])}),
    ]
    for way in FILES:
        check_runs(way(g.function, tmp_path, pack), runs)

    twice = g.inner(inner)
    assert g.inner(twice).shape != twice.shape and g.inner(inner).shape == twice.shape

    stray = new_builder()
    stray.splat((size,), 0)
    g.relu(g.placeholder("z", "float32", (size,)))
    for way in FILES:
        with pytest.raises(rt.ModelError, match=r"Splat %splat: .*no expression gives the size"):
            way(stray.function, tmp_path)
        with pytest.raises(rt.ModelError, match=r"placeholder 'z'.*give it a Dim of its own"):
            way(g.function, tmp_path, pack)


def test_an_observer_sees_the_guards_so_far():
    g, texts = new_builder(), {}
    x = g.placeholder("x", "float32", (rt.Dim("n", example=5),))
    g.save("y", g.slice(x, [0], [3]))
    rt.compile(g.function, observer=lambda stage, ir: texts.update({stage: text.dumps(ir)}))
    with pytest.raises(SizeError, match="made for sizes with n >= 3"):
        rt.compile(text.loads(texts["ir"])).run({"x": numbers(2)})


@pytest.mark.parametrize("make", FUNCTIONS)
def test_pictures_and_pickled_programs(make):
    function, runs = make()
    program = pickle.loads(pickle.dumps(rt.compile(function)))
    np.testing.assert_equal(program.run(runs[0][0]), runs[0][1])
    assert all(node.kind in function.to_svg() for node in function.nodes)
    assert all(inst.kind in program.ir.to_dot() for inst in program.ir.body)
    assert "an arena of" in program.memory_svg()


def check_export(function, runs, folder):
    export(function, folder / "m.onnx")
    onnx.checker.check_model(folder / "m.onnx", full_check=True)
    session = onnxruntime.InferenceSession(folder / "m.onnx")
    for feeds, expected in runs:
        found = session.run(list(expected), {name: np.asarray(a) for name, a in feeds.items()})
        for array, wanted in zip(found, expected.values(), strict=True):
            np.testing.assert_array_equal(array, wanted, strict=True)
    return {node.op_type for node in onnx.load(folder / "m.onnx").graph.node}


@pytest.mark.parametrize("make", FUNCTIONS)
def test_an_export_runs_in_onnxruntime_at_other_sizes(make, tmp_path):
    check_export(*make(), tmp_path)


@pytest.mark.parametrize(
    "length, is_unrolled", [(3, True), (5000, False), (rt.Dim("n", min=1), False)]
)
def test_only_a_short_scan_is_exported_unrolled(length, is_unrolled, tmp_path):
    b = builder_of("add")
    total = b.add(b.placeholder("total", "float32", ()), b.placeholder("item", "float32", ()))
    b.save("next", total)
    b.save("seen", total)
    g = new_builder()
    x = g.placeholder("x", "float32", (length,))
    g.save("y", g.scan([x], [g.scalar(0, "float32")], body=b.function)[1])
    array = numbers(7 if isinstance(length, rt.Dim) else length)
    kinds = check_export(g.function, [({"x": array}, {"y": array.cumsum()})], tmp_path)
    assert ("Scan" not in kinds) == is_unrolled


def test_a_subgraph_reads_an_output_and_a_measured_size(tmp_path):
    g, b = new_builder(), builder_of("pad")
    size = g.measure(g.placeholder("count", "int32", ()), "size").shape[1]
    b.save("y", b.concat([b.placeholder("x", "float32", (2,)), b.splat((size,), 1)]))
    negated = g.neg(g.placeholder("x", "float32", (2,)))
    g.save("negated", negated)
    g.save("y", g.branch(True, [negated], then_branch=b.function, else_branch=b.function)[0])
    expected = {"negated": np.float32([2, 1]), "y": np.float32([2, 1, 1])}
    check_export(g.function, [({"x": numbers(2), "count": np.int32(1)}, expected)], tmp_path)


def test_what_an_export_refuses(tmp_path):
    with pytest.raises(rt.ModelError, match="a copy of a function for each of very many calls"):
        export(doubling(32)[0], tmp_path / "m.onnx")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("make", FUNCTIONS)
def test_a_backend_is_compared_at_the_sizes_of_the_feeds(make):
    function, runs = make()
    comparison = debugging.compare(function, "interpreter", runs[0][0])
    assert comparison.difference is None
    assert comparison.output_errors == dict.fromkeys(runs[0][1], 0)


def test_a_comparison_names_its_sizes_and_has_the_tensors():
    comparison = debugging.compare(searches()[0], "interpreter", {"x": np.float32([2, 0, 2, -1])})
    assert "compiled for just count = 3, distinct = 1, kept = 2, n = 4" in str(comparison)
    assert [side.tolist() for side in comparison.tensors()["compress"]] == [[2, 2]] * 2


@pytest.mark.parametrize("shape", [(40, 5, 4), (8, 5, 5, 4)], ids=["rows", "whole inputs"])
def test_a_quantized_function_keeps_its_dims(shape):
    random, g = np.random.default_rng(0), new_builder()
    weights = random.uniform(-1, 1, (4, 3)).astype("f")
    x = g.placeholder("x", "float32", (rt.Dim("batch", min=2), rt.Dim("n"), 4))
    g.save("y", g.matmul(x, g.constant("weights", weights)))
    quantized = quantization.quantize(g.function, {"x": random.uniform(-1, 1, shape)})
    assert "Quantize" in {node.kind for node in quantized.nodes}
    array = random.uniform(-0.5, 0.5, (3, 9, 4)).astype("f")
    found = rt.compile(quantized).run({"x": array})["y"]
    np.testing.assert_allclose(found, array @ weights, atol=0.05)


def test_the_commands_take_such_a_text(tmp_path, capsys):
    function, runs = branches()
    path = tmp_path / "m.nodegen"
    path.write_bytes(("\ufeff" + text.dumps(function).replace("\n", "\r\n")).encode())
    assert main(["opt", str(path), "--passes", "simplify,lower,irgen"]) == 0
    check_runs(text.loads(capsys.readouterr().out), runs)

    path.write_text(text.dumps(expressions()[0]))
    assert main(["run", str(path), "--seed", "0"]) == 0
    assert "half: float32[8, 3]" in capsys.readouterr().out
    np.save(tmp_path / "x.npy", numbers(2, 4))
    command = ["compare", str(path), "--backend", "interpreter", "--input", str(tmp_path / "x.npy")]
    assert main(command) == 0
    assert "batch = 2, n = 4" in capsys.readouterr().out
