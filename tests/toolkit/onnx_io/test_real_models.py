"""Pretrained models, against onnxruntime."""

import numpy as np
import onnx
import onnxruntime
import pytest

import nodegen_c_ops
import nodegen_runtime as rt
from nodegen_ops.onnx import backend, export, load, save
from nodegen_toolkit.c_backend import CBackend
from onnx_text import peer, run_main
from text_checks import check_round_trips

pytestmark = pytest.mark.models


def check(found, expected):
    (wanted,) = expected.values()
    np.testing.assert_allclose(found, wanted, 0, 1e-3 * np.abs(wanted).max(), strict=True)


def test_minilm_at_several_sizes():
    from zoo import model_path

    path, random = model_path("minilm"), np.random.default_rng(0)
    prepared = backend.prepare(path)
    for batch, length in [(1, 1), (1, 128), (3, 17), (8, 32)]:
        mask = np.arange(length) < random.integers(1, length + 1, (batch, 1))
        feeds = {
            "input_ids": random.integers(0, 30000, (batch, length)),
            "attention_mask": mask.astype(np.int64),
            "token_type_ids": random.integers(0, 2, (batch, length)),
        }
        check(prepared.run(feeds)[0], peer(path, feeds))


def optimize(source, target, tool):
    if tool == "session":
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        options.optimized_model_filepath = str(target)
        onnxruntime.InferenceSession(source, options)
        return
    from onnxruntime.transformers.fusion_options import FusionOptions
    from onnxruntime.transformers.optimizer import optimize_model

    fusions = FusionOptions("bert")
    fusions.use_multi_head_attention = tool == "multi-head"
    optimize_model(str(source), "bert", 12, 384, fusions).save_model_to_file(str(target))


@pytest.mark.parametrize(
    ("tool", "op"),
    [
        ("transformers", "Attention"),
        ("multi-head", "MultiHeadAttention"),
        ("session", "FusedMatMul"),
    ],
)
def test_minilm_as_onnxruntime_optimizes_it(tmp_path, tool, op):
    from zoo import model_path

    path, random = tmp_path / "optimized.onnx", np.random.default_rng(0)
    optimize(model_path("minilm"), path, tool)
    assert op in {node.op_type for node in onnx.load(path).graph.node}
    feeds = {
        "input_ids": random.integers(0, 30000, (3, 17)),
        "attention_mask": np.int64(np.arange(17) < [[17], [4], [9]]),
        "token_type_ids": random.integers(0, 2, (3, 17)),
    }
    function = load(path, dict.fromkeys(feeds, (3, 17))).functions["main"]
    for engine in ("interpreter", "c"):
        program = rt.compile(function, backend=engine)
        (found,) = program.run(feeds).values()
        check(found, peer(path, feeds))
    assert [inst.kind for inst in program.ir.body].count("CAttention") == 6


@pytest.mark.parametrize("name", ["resnet50", "dinov2"])
def test_an_image_model_also_after_saving(tmp_path, name):
    from zoo import model_path

    path = model_path(name)
    feeds = {"pixel_values": np.random.default_rng(0).standard_normal((1, 3, 224, 224), "f")}
    save(load(path), tmp_path / "saved.onnx")
    for source in (path, tmp_path / "saved.onnx"):
        (found,) = run_main(load(source), feeds).values()
        check(found, peer(path, feeds))


@pytest.mark.parametrize("engine", ["interpreter", "c"])
def test_minilm_through_the_text_form(engine):
    from zoo import model_path

    path, ids = model_path("minilm"), np.random.default_rng(0).integers(0, 30000, (1, 16))
    feeds = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
    function = load(path, dict.fromkeys(feeds, ids.shape)).functions["main"]
    (found,) = check_round_trips(function, feeds, [nodegen_c_ops], engine).values()
    check(found, peer(path, feeds))


@pytest.mark.parametrize("name", ["resnet50", "dinov2", "minilm"])
def test_an_export_is_valid_and_gives_the_same_in_onnxruntime(tmp_path, name):
    import real_samples
    from zoo import model_path

    feeds = {"pixel_values": real_samples.images("held out", 1)[:1]}
    if name == "minilm":
        feeds = real_samples.sentences("held out")
    shapes = {input: array.shape for input, array in feeds.items()}
    export(load(model_path(name), shapes).functions["main"], tmp_path / "exported.onnx")
    onnx.checker.check_model(tmp_path / "exported.onnx", full_check=True)
    (found,) = peer(tmp_path / "exported.onnx", feeds).values()
    check(found, peer(model_path(name), feeds))


def feeds_for(function):
    random, feeds = np.random.default_rng(0), {}
    for name, (dtype, shape) in function.inputs.items():
        ids = random.integers(1000, 20000, shape) if "input_ids" in name else np.ones(shape, dtype)
        feeds[name] = random.standard_normal(shape, dtype) if dtype.kind == "f" else ids
    return feeds


def shapes_for(name):
    from zoo import DECODER

    if name.startswith("minilm"):
        return dict.fromkeys(["input_ids", "attention_mask", "token_type_ids"], (2, 19))
    if name.startswith("smollm2"):
        past = {f"past_{each}": (1, 3, 5, 64) for each in DECODER["CACHE_NAMES"]}
        return past | {"input_ids": (1, 7), "attention_mask": (1, 12)}
    return {}


@pytest.mark.parametrize(
    ("name", "precision", "error"),
    [
        *((name, "float32", 1e-4) for name in ("whisper", "distilgpt2", "unet", "smollm2_int4")),
        *((name, "float32", 1e-4) for name in ("minilm", "dinov2")),
        ("minilm_float16", "float32", 5e-3),
        ("minilm", "bfloat16", 2e-2),
        ("resnet50", "bfloat16", 2e-2),
        # Each rounding to a level can go either way, so engines part after a few layers of them.
        *((f"{name}_int8", "float32", 0.2) for name in ("minilm", "resnet50", "mobilenetv2")),
    ],
)
def test_a_model_runs_in_c_alone(name, precision, error):
    from zoo import model_path

    function = load(model_path(name), shapes_for(name)).functions["main"]
    program, feeds = rt.compile(function, CBackend(precision=precision)), feeds_for(function)
    assert "numpy" not in str(program.profile(feeds, runs=1))
    found, wanted = (
        next(iter(each.values())) for each in (program.run(feeds), peer(model_path(name), feeds))
    )
    assert np.linalg.norm(found - wanted) <= error * np.linalg.norm(wanted)


@pytest.mark.parametrize("name", ["resnet50_int8", "mobilenetv2_int8"])
def test_an_integer_model_gives_the_interpreters_very_levels(name):
    from zoo import model_path

    function = load(model_path(name)).functions["main"]
    (found,), (wanted,) = (
        rt.compile(function, each).run(feeds_for(function)).values()
        for each in ("c", "interpreter")
    )
    np.testing.assert_array_equal(found, wanted)


@pytest.mark.parametrize("name", ["resnet18", "mobilenetv2"])
def test_a_training_step_runs_in_c_alone_and_follows_pytorch(name):
    import training

    function, bindings = training.step_function(name, by_batch=True)
    program, feeds = rt.compile(function, "c"), training.batch()
    step = training.torch_step(name, by_batch=True, channels_last=False)
    found = [program.run(feeds, bindings)["loss"] for _ in range(3)]
    wanted = [step() for _ in range(3)]
    np.testing.assert_allclose(np.diff(found), np.diff(wanted), rtol=0.1)
    assert {program.executor.engine(inst) for inst in program.ir.body} == {"c"}
