"""Exported programs, against the modules that they were exported from."""

import io
import json
import pickle
import zipfile
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.export import Dim, export
from torch.nn import functional
from torch.testing._internal.opinfo.core import SampleInput

import nodegen_ops
import nodegen_runtime as rt
from nodegen.cli import main
from nodegen_ops import GraphBuilder
from nodegen_toolkit.torch.entries import Entries
from torch_models import MODELS, model_and_inputs
from torch_opinfo import OPS, WHOLE, WRONG, check_op, check_sample


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def main_of(program, *shapes, **options):
    return nodegen_ops.torch.load(program, *shapes, **options).functions["main"]


def assert_close(found, expected):
    torch.testing.assert_close(torch.as_tensor(found), expected.detach(), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", list(OPS)[::6])
def test_a_share_of_opinfo_gives_no_wrong_value(name):
    outcome, cause, _ = check_op(name, most=2)
    assert outcome != WRONG, cause


@pytest.mark.parametrize("name", ["__getitem__", "index_put", "scatter_reduce.mean", "cummax"])
def test_operators_with_functions_of_their_own_load_whole(name):
    assert check_op(name, most=12)[:2] == (WHOLE, "")


@pytest.mark.parametrize("order", [torch.inf, -torch.inf])
def test_a_nan_in_a_norm_does_not_reach_the_gradients_of_other_elements(order):
    x = torch.tensor([[1, torch.nan, -3], [2, -5, 4]])
    assert check_sample(OPS["linalg.vector_norm"], SampleInput(x, order, 1), "interpreter")


def test_each_entry_fits_an_overload_of_each_of_its_operators():
    import_module("torch.ao.quantization.fx._decomposed")
    entries = Entries([nodegen_ops.OPSET])
    for entry in import_module("nodegen_ops.aten").ENTRIES:
        for name in entry.operators:
            namespace, operator = name.partition(".")[0].split("::")
            packet = getattr(getattr(torch.ops, namespace), operator)
            found = [e for each in packet.overloads() for _, e in entries.of(getattr(packet, each))]
            assert entry in found, name


@pytest.mark.parametrize("name", MODELS)
def test_a_model_loads_whole_and_matches(name):
    model, inputs = model_and_inputs(name)
    function = main_of(export(model, inputs))
    found = rt.compile(function, "c").run(dict(zip(function.inputs, inputs, strict=True)))
    assert_close(found["output"], model(*inputs))


def test_one_program_takes_all_the_sizes_that_were_exported():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
            self.norm = nn.GroupNorm(2, 8)

        def forward(self, x):
            y = self.layer(x + torch.arange(x.shape[1])[:, None] / x.shape[0])
            return self.norm(y.mT)[..., 1:].flatten(1), (y > 0).nonzero()

    model, axes = Model().eval(), {0: Dim("batch"), 1: Dim("tokens", min=3, max=40)}
    exported = export(model, (torch.randn(3, 5, 8),), dynamic_shapes=[axes])
    program = rt.compile(main_of(exported))
    for shape in [(3, 5, 8), (1, 40, 8), (7, 3, 8)]:
        x = torch.randn(shape)
        for found, expected in zip(program.run({"x": x}).values(), model(x), strict=True):
            assert_close(found, expected)
    with pytest.raises(rt.SizeError, match="x_1 is 41, past its `max` of 40"):
        program.run({"x": torch.randn(2, 41, 8)})
    assert main_of(exported, {"x_0": 2, "x_1": 9}).inputs["x"].shape == (2, 9, 8)
    with pytest.raises(rt.ModelError, match="x_1 was exported for sizes from 3 to 40"):
        main_of(exported, {"x": (2, 2, 8)})


@pytest.mark.parametrize(
    "layer",
    [
        lambda: nn.LSTM(3, 5, 2, bidirectional=True, proj_size=4),
        lambda: nn.GRU(3, 5, bias=False, batch_first=True),
        lambda: nn.RNN(3, 5, 2, nonlinearity="relu"),
    ],
)
def test_a_recurrent_layer_stays_a_scan(layer):
    model, x = layer(), torch.randn(6, 2, 3)
    function = main_of(export(model, (x,)))
    assert "Scan" in {node.kind for node in function.nodes}
    expected = torch.utils._pytree.tree_leaves(model(x))
    for found, wanted in zip(
        rt.compile(function).run({"input": x}).values(), expected, strict=True
    ):
        assert_close(found, wanted)


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(3, 3), nn.Linear(3, 3)
        self.second.weight = self.first.weight
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        self.calls.add_(1)
        y = self.second(self.first(x)) * self.calls
        return {"y": torch.cond(x.sum() > 0, lambda y: y.relu(), lambda y: y * x.shape[0], (y,))}


def counting():
    torch.manual_seed(0)
    return export(Counting(), (torch.ones(4, 3),), dynamic_shapes=[{0: Dim("rows", max=9)}])


@pytest.mark.parametrize("is_saved", [False, True])
def test_buffers_branches_and_shared_weights(is_saved, tmp_path):
    torch.export.save(source := counting(), tmp_path / "model.pt2")
    source, bindings = tmp_path / "model.pt2" if is_saved else source, rt.Bindings()
    with pytest.raises(rt.ModelError, match="'calls' is trained or changed, so give `bindings`"):
        main_of(source)
    function = main_of(source, trainable=["*", "!second.bias"], bindings=bindings)
    assert sorted(bindings) == ["calls", "first.bias", "first.weight"]
    g = GraphBuilder(function)
    weight, y = function.module.placeholders["first.weight"], function.output_values["output"]
    g.save("gradient", *g.gradients(g.sum(y, [0, 1]), [weight.result]))
    torch.manual_seed(0)
    model, program = Counting(), rt.compile(function)
    for x in (torch.ones(2, 3), -torch.ones(5, 3)):
        found, expected = program.run({"x": x}, bindings), model(x)["y"]
        assert_close(found["output"], expected)
        assert_close(found["gradient"], *torch.autograd.grad(expected.sum(), model.first.weight))
    assert bindings["calls"] == 2 and weight.trainable


def test_the_quantized_ops_of_pt2e_become_ours():
    import_module("torch.ao.quantization.fx._decomposed")
    ops, scales = torch.ops.quantized_decomposed, torch.tensor([0.01, 0.02])
    weights = torch.randint(-127, 128, (2, 6), dtype=torch.int8)

    def layer(x):
        x = ops.quantize_per_tensor(x, 0.05, 3, -64, 63, torch.int8)
        x = ops.dequantize_per_tensor(x, 0.05, 3, -64, 63, torch.int8)
        own = ops.dequantize_per_channel(weights, scales, None, 0, -127, 127, torch.int8)
        y = functional.linear(x, own)
        return ops.quantize_per_channel(
            y, scales * 9, torch.tensor([9, 99]), 1, 0, 255, torch.uint8
        )

    x = torch.randn(5, 6) * 3
    function = main_of(export(Calling(layer), (x,)))
    assert {"Quantize", "Dequantize"} <= {node.kind for node in function.nodes}
    assert np.array_equal(rt.compile(function).run({"x": x})["output"], layer(x))


def test_one_error_lists_all_that_is_not_supported_with_its_place():
    def function(x):
        first = torch.linalg.inv(x).relu()
        return torch.special.airy_ai(first)

    with pytest.raises(rt.ModelError) as caught:
        main_of(export(Calling(function), (torch.eye(2),)))
    _, inverse, first_place, airy, second_place = str(caught.value).splitlines()
    assert "aten.linalg_inv.default" in inverse and "aten.special_airy_ai.default" in airy
    assert __file__ in first_place and __file__ in second_place


def test_a_pack_maps_an_operator_of_its_own(make_pack):
    pack = import_module(make_pack("mapping", 'aten: {"special_airy_ai(x)": x * 2}'))
    program = export(Calling(torch.special.airy_ai), (torch.ones(1),))
    for module in (pack.torch.load(program), nodegen_ops.torch.load(program, packs=[pack])):
        assert rt.compile(module.functions["main"]).run({"x": torch.ones(1)})["output"] == 2


def test_the_commands_take_a_pt2(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, x = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2)), torch.randn(30, 4)
    torch.export.save(export(model, (x,), dynamic_shapes=[{0: Dim("rows")}]), "model.pt2")
    np.savez("x.npz", input=x.numpy())
    for command in [
        "run model.pt2 --input x.npz --out y.npz",
        "dump model.pt2 --shape input_0=2",
        "compare model.pt2 --backend c --input x.npz",
        "quantize model.pt2 --samples x.npz --out small.onnx",
        "bundle model.pt2 --bound input_0=8 --out bundled",
        "view model.pt2",
    ]:
        assert main(command.split()) == 0, command
    assert_close(np.load("y.npz")["output"], model(x))


class Payload:
    def __reduce__(self):
        return Path.touch, (Path("touched"),)


TOUCH = "__import__('pathlib').Path('touched').touch()"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"expr_str": "', f'"expr_str": "{TOUCH} or ', "the size .* is not supported"),
        (
            '"expr_str": "Symbol(\'',
            f"\"expr_str\": \"Symbol('x', a={TOUCH}) or Symbol('",
            "the size",
        ),
        ('"name": "linear"', f'"name": "a = {TOUCH}; b"', "is no plain name"),
        ("torch.ops.aten.linear.default", "torch.load", "it calls 'torch.load'"),
        ("torch.ops.aten.linear.default", "torch.ops.aten.save.default", "it calls"),
        ('"use_pickle": false', '"use_pickle": true', "is a pickle"),
        ('"guards_code": []', f'"guards_code": {json.dumps([TOUCH])}', None),
        ('"graph_module"', '"other"', "not a program of `torch.export.save`"),
    ],
)
def test_nothing_in_a_file_is_run(old, new, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.export.save(counting(), original := io.BytesIO())
    with zipfile.ZipFile(original) as source, zipfile.ZipFile("model.pt2", "w") as changed:
        contents = {name: source.read(name) for name in source.namelist()}
        assert any(old.encode() in each for each in contents.values())
        for name, content in contents.items():
            content = pickle.dumps(Payload()) if name.endswith(".pt") else content
            changed.writestr(name, content.replace(old.encode(), new.encode()))
    if message:
        with pytest.raises(rt.ModelError, match=f"model.pt2: .*{message}"):
            main_of("model.pt2", bindings=rt.Bindings())
    else:
        main_of("model.pt2", bindings=rt.Bindings())
    assert not Path("touched").exists()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_tensors_cross_without_copies(dtype):
    weight, step = nn.Parameter(torch.ones(4, dtype=dtype)), torch.arange(4, dtype=dtype)
    g, bindings = GraphBuilder(rt.Module().create_function("main")), rt.Bindings()
    constant = g.constant("step", step, copy=False)
    w, x = (g.placeholder(name, constant.dtype, [4]) for name in "wx")
    g.save(w, w + constant * x)
    bindings.share("w", weight)
    rt.compile(g.function).run({"x": torch.full([8], 2, dtype=dtype)[::2]}, bindings)
    assert weight.tolist() == [1, 3, 5, 7]
    assert constant.node.payload.ctypes.data == step.data_ptr()
