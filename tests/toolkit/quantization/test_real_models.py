"""Pretrained models, on photographs and sentences that they were not calibrated on."""

import pytest

import nodegen_runtime as rt
from helpers import kinds
from nodegen_ops.onnx import export, load
from nodegen_toolkit.quantization import quantize

pytestmark = pytest.mark.models


def test_resnet50_is_small_far_closer_than_onnxruntimes_and_compiles_to_integers(tmp_path):
    import real_samples
    from quantized import outputs, relative_error, size_of
    from zoo import model_path, quantize_by_peer

    source, ours, theirs = model_path("resnet50"), tmp_path / "ours.onnx", tmp_path / "theirs.onnx"
    images, held_out = real_samples.images("calibration"), {
        "pixel_values": real_samples.images("held out")
    }
    function = load(source).functions["main"]
    export(quantize(function, {"pixel_values": images}), ours)
    quantize_by_peer(source, theirs, {"pixel_values": images})
    exact = outputs(source, held_out)
    assert size_of(ours) < 0.3 * size_of(source)
    assert relative_error(outputs(ours, held_out), exact) <= 0.6 * relative_error(
        outputs(theirs, held_out), exact
    )

    float_bytes = sum(each.nbytes for each in rt.compile(function).ir.constants)
    first = {"pixel_values": held_out["pixel_values"][:1]}
    for path in (ours, theirs):
        program = rt.compile(load(path).functions["main"])
        assert [kind for kind in kinds(program) if "Convolution" in kind] == [
            "ConvolutionInteger"
        ] * 53
        assert sum(each.nbytes for each in program.ir.constants) < 0.3 * float_bytes
        (found,) = program.run(first).values()
        assert relative_error(found, outputs(path, first)) < 0.02


def test_minilm_keeps_its_embeddings_with_int8_products(tmp_path):
    import real_samples
    from quantized import outputs
    from zoo import model_path

    source, held_out = model_path("minilm"), real_samples.sentences("held out")
    function = load(source, dict.fromkeys(held_out, (1, real_samples.TOKENS))).functions["main"]
    quantized = quantize(function, real_samples.sentences("calibration"))
    found = kinds(rt.compile(quantized))
    assert found.count("MatMulInteger") == 48 and {"MatMul", "FullyConnected"}.isdisjoint(found)
    export(quantized, tmp_path / "q.onnx")
    exact, rounded = (
        real_samples.embeddings(outputs(path, held_out), held_out["attention_mask"])
        for path in (source, tmp_path / "q.onnx")
    )
    assert (exact * rounded).sum(axis=1).mean() >= 0.99
