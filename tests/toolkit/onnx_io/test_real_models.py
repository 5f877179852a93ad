"""Pretrained models, against onnxruntime."""

import numpy as np
import onnx
import onnxruntime
import pytest

import nodegen_c_ops
import nodegen_runtime as rt
from nodegen_ops.onnx import backend, export, load, save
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
