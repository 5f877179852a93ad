"""How close quantized models stay to their float originals, beside onnxruntime's quantizer.

All models run in onnxruntime, on samples that they were not calibrated on.
"""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from onnxruntime import quantization as peer

import real_samples
from nodegen_ops.onnx import export, load
from nodegen_toolkit.quantization import calibrate, quantize
from zoo import model_path, quantize_by_peer, size_of


def outputs(path: Path, samples: dict[str, Any]) -> NDArray[np.float32]:
    """The first output for each sample, run one at a time."""
    options = onnxruntime.SessionOptions()
    # Without this, some processors saturate the sums of 8-bit products.
    options.add_session_config_entry("session.x64quantprecision", "1")
    session = onnxruntime.InferenceSession(path, options)
    rows = zip(*samples.values(), strict=True)
    feeds = [{name: each[None] for name, each in zip(samples, row, strict=True)} for row in rows]
    return np.concatenate([session.run(None, each)[0] for each in feeds])


def relative_error(found: NDArray[np.float32], exact: NDArray[np.float32]) -> float:
    return float(np.linalg.norm(found - exact) / np.linalg.norm(exact))


def described(options: dict[str, Any]) -> str:
    return ", ".join(f"{name}={value}" for name, value in options.items()) or "defaults"


def resnet(folder: Path) -> None:
    source, target = model_path("resnet50"), folder / "resnet.onnx"
    images, held_out = real_samples.images("calibration"), real_samples.images("held out")
    exact = outputs(source, {"pixel_values": held_out})

    def show(what: str) -> None:
        found = outputs(target, {"pixel_values": held_out})
        same = (found.argmax(axis=1) == exact.argmax(axis=1)).sum()
        print(
            f"ResNet-50, {what:38} size {size_of(target) / size_of(source):.3f}"
            f"  error {relative_error(found, exact):.4f}  same class {same}/{len(exact)}",
            flush=True,
        )

    function = load(source).functions["main"]
    profile = calibrate(function, {"pixel_values": images})
    for options in (
        {},
        {"method": "error"},
        {"method": "percentile"},
        {"scheme": "symmetric"},
        {"scheme": "power_of_two"},
        {"per_channel": False},
        {"weights_only": 8},
        {"weights_only": 4},
    ):
        export(quantize(function, profile=profile, **options), target)
        show(described(options))
    for method in (peer.CalibrationMethod.MinMax, peer.CalibrationMethod.Percentile):
        quantize_by_peer(source, target, images, calibrate_method=method)
        show(f"onnxruntime's {method.name}")


def minilm(folder: Path) -> None:
    source, target = model_path("minilm"), folder / "minilm.onnx"
    samples, held_out = real_samples.sentences("calibration"), real_samples.sentences("held out")
    exact = real_samples.embeddings(outputs(source, held_out), held_out["attention_mask"])
    function = load(source, dict.fromkeys(samples, (1, real_samples.TOKENS))).functions["main"]
    profile = calibrate(function, samples)
    for options in (
        {},
        {"method": "error"},
        {"method": "percentile"},
        {"weights_only": 8},
        {"weights_only": 4},
    ):
        export(quantize(function, profile=profile, **options), target)
        found = real_samples.embeddings(outputs(target, held_out), held_out["attention_mask"])
        cosines = (found * exact).sum(axis=1)
        print(
            f"MiniLM, {described(options):41} size {size_of(target) / size_of(source):.3f}"
            f"  cosine {cosines.mean():.4f}  least {cosines.min():.4f}",
            flush=True,
        )


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        minilm(Path(folder))
        resnet(Path(folder))
