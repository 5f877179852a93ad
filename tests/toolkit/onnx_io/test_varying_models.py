"""Pretrained models whose sizes vary or depend on data, against onnxruntime."""

import numpy as np
import pytest
from PIL import Image

import nodegen_runtime as rt
from nodegen_ops.onnx import backend, load, save
from onnx_text import peer

pytestmark = pytest.mark.models


def compilations(prepared):
    return sum(each.program.compilations for each in prepared._imports)


def test_generating_text():
    from peers import session
    from varying import generated
    from zoo import DECODER

    path = DECODER["model_path"]()
    prepared, theirs = backend.prepare(path, backend="c"), session(path)
    assert generated(prepared.run)[0] == generated(lambda feeds: theirs.run(None, feeds))[0]
    assert compilations(prepared) == 2


def test_a_detector_on_photographs_of_several_sizes():
    from real_samples import PHOTOGRAPHS
    from zoo import model_path

    path, counts = model_path("detector"), set()
    prepared = backend.prepare(path, backend="c")
    for file in PHOTOGRAPHS["held out"][:4]:
        image = np.float32(Image.open(file).convert("RGB")) / 255
        feeds = {"pixel_values": (image.transpose(2, 0, 1)[None] - 0.45) / 0.225}
        (boxes, classes), expected = prepared.run(feeds), peer(path, feeds)
        assert classes.tolist() == expected["classes"].tolist()
        np.testing.assert_allclose(boxes, expected["boxes"], atol=1e-3)
        counts.add(len(boxes))
    assert len(counts) > 1 and compilations(prepared) == 1


def test_a_piper_voice_also_after_saving(tmp_path):
    from varying import phonemes
    from zoo import model_path

    path, random = model_path("piper"), np.random.default_rng(0)
    shapes = {"batch_size": 1, "phonemes": rt.Dim("phonemes", max=400)}
    save(load(path, shapes), tmp_path / "saved.onnx")
    program = rt.compile(load(tmp_path / "saved.onnx").functions["main"], "c")
    prepared = backend.prepare(path, backend="c")
    for _ in range(3):
        feeds = phonemes(random)
        loaded = program.run(feeds | {"random_state": np.zeros(2, np.uint64)})["output"]
        for found in (loaded, prepared.run(feeds)[0]):
            np.testing.assert_allclose(found, peer(path, feeds)["output"], atol=1e-3, strict=True)
    assert program.compilations == compilations(prepared) == 1


def test_kokoro_speaks_for_as_long_as_in_onnxruntime():
    """Its samples differ, as it takes the phase of spectral bins that hold only rounding errors."""
    from zoo import model_path

    path, random = model_path("kokoro"), np.random.default_rng(0)
    prepared = backend.prepare(path, backend="c")
    for length in (12, 20):
        feeds = {
            "input_ids": random.integers(1, 100, (1, length)),
            "style": random.standard_normal((1, 256), "f") / 50,
            "speed": np.float32([1]),
        }
        (found,), (expected,) = prepared.run(feeds), peer(path, feeds).values()
        assert found.shape == expected.shape and np.isfinite(found).all() and found.any()
    assert compilations(prepared) == 1
