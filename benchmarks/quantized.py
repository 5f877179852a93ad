"""How close quantized models stay to their float originals, and how fast, beside other quantizers.

All models run in onnxruntime, on samples that they were not calibrated on.
"""

import sys
import tempfile
import time
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from onnxruntime import quantization as peer

import real_samples
from nodegen.cli import main as nodegen
from nodegen_ops.onnx import export, load
from nodegen_toolkit.quantization import quantize
from peers import onnxruntime_run
from timing import in_turns, report_median
from zoo import DECODER, model_path, quantize_by_peer, size_of

Samples = dict[str, Any]
UNSIGNED = {"activation_type": peer.QuantType.QUInt8}
"""What onnxruntime runs fastest."""


def each_of(samples: Samples) -> list[Samples]:
    rows = zip(*samples.values(), strict=True)
    return [{name: each[None] for name, each in zip(samples, row, strict=True)} for row in rows]


def outputs(path: Path, samples: Samples) -> NDArray[np.float32]:
    """The first output for each sample, run one at a time."""
    options = onnxruntime.SessionOptions()
    # Without this, some processors saturate the sums of the peers' 8-bit products.
    options.add_session_config_entry("session.x64quantprecision", "1")
    session = onnxruntime.InferenceSession(path, options)
    first = [session.get_outputs()[0].name]
    return np.concatenate([session.run(first, each)[0] for each in each_of(samples)])


def relative_error(found: NDArray[np.float32], exact: NDArray[np.float32]) -> float:
    return float(np.linalg.norm(found - exact) / np.linalg.norm(exact))


def described(options: dict[str, Any]) -> str:
    return ", ".join(f"{name}={value}" for name, value in options.items()) or "defaults"


def compare_times(name: str, ours: Path, theirs: Path, feeds: Samples) -> None:
    runs = [partial(onnxruntime_run(str(path)), feeds) for path in (ours, theirs)]
    report_median(f"{name} in onnxruntime, our file / its own", in_turns(runs, 5, 10), 1.25)


class Classifier:
    """An image model, which prints the error of each file that is made of it."""

    def __init__(self, name: str, folder: Path) -> None:
        self.name, self.source = name, model_path(name)
        self.ours, self.theirs = folder / "ours.onnx", folder / "theirs.onnx"
        self.function = load(self.source).functions["main"]
        self.held_out = {"pixel_values": real_samples.images("held out")}
        self.exact = outputs(self.source, self.held_out)

    def show(self, path: Path, what: str, start: float) -> float:
        seconds, size = time.perf_counter() - start, size_of(path) / size_of(self.source)
        error = relative_error(outputs(path, self.held_out), self.exact)
        print(
            f"{self.name}, {what:48} size {size:.3f}  error {error:.4f}  {seconds:3.0f} s",
            flush=True,
        )
        return error

    def by_us(self, images: Any, what: str = "", **options: Any) -> float:
        start = time.perf_counter()
        export(quantize(self.function, {"pixel_values": images}, **options), self.ours)
        return self.show(self.ours, what + described(options), start)

    def by_onnxruntime(self, images: Any, what: str = "", **options: Any) -> float:
        start = time.perf_counter()
        quantize_by_peer(self.source, self.theirs, {"pixel_values": images}, **UNSIGNED, **options)
        return self.show(self.theirs, what + "onnxruntime's", start)

    def by_nncf(self, images: Any, is_transformer: bool = False) -> float:
        # Importing NNCF would otherwise report to its makers.
        sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
        import nncf

        options: dict[str, Any] = {"preset": nncf.QuantizationPreset.MIXED}
        if is_transformer:
            options["model_type"] = nncf.ModelType.TRANSFORMER
        start, samples = time.perf_counter(), nncf.Dataset(each_of({"pixel_values": images}))
        found = nncf.quantize(onnx.load(self.source), samples, subset_size=len(images), **options)
        onnx.save(found, self.theirs)
        return self.show(self.theirs, "NNCF's", start)

    def compare_times(self) -> None:
        compare_times(self.name, self.ours, self.theirs, each_of(self.held_out)[0])


def calibration_sets() -> dict[str, Any]:
    return {
        "crops": real_samples.images("calibration"),
        "shifts": real_samples.shifted_images(),
        "no everyday scenes": real_samples.images("no everyday scenes", 1),
    }


def resnet(folder: Path) -> None:
    model = Classifier("resnet50", folder)
    for name, images in calibration_sets().items():
        model.by_us(images, f"{name}, ")
        model.by_onnxruntime(images, f"{name}, ")
    model.compare_times()
    for options in ({"rounding": "nearest"}, {"scheme": "symmetric"}, {"weights_only": 4}):
        model.by_us(real_samples.images("calibration"), "crops, ", **options)


def other_classifiers(folder: Path) -> None:
    images = real_samples.images("calibration")
    for name in ("mobilenetv2", "efficientnet"):
        model = Classifier(name, folder)
        model.by_us(images)
        model.by_onnxruntime(images)
        model.compare_times()
        model.by_nncf(images)
    model = Classifier("dinov2", folder)
    model.by_us(images)
    model.by_onnxruntime(images, op_types_to_quantize=["MatMul", "Conv"])
    model.by_nncf(images, is_transformer=True)


def devices(folder: Path) -> None:
    model = Classifier("resnet18", folder)
    sys.path.insert(0, str(folder))
    for device in ("npu", "gemmini", "vta"):
        specs = Path(__file__).parents[1] / "examples" / device / "specs"
        assert nodegen(["generate", str(specs), "--out", str(folder / f"{device}_ops")]) == 0
        model.function.attach(import_module(f"{device}_ops").OPSET)
        model.by_us(real_samples.images("calibration"), backend=device)


def minilm(folder: Path) -> None:
    source, ours, theirs = model_path("minilm"), folder / "ours.onnx", folder / "theirs.onnx"

    def show(path: Path, what: str, held_out: Samples) -> None:
        mask = held_out["attention_mask"]
        found, exact = (real_samples.embeddings(outputs(e, held_out), mask) for e in (path, source))
        cosines, size = (found * exact).sum(axis=1), size_of(path) / size_of(source)
        figures = f"size {size:.3f}  cosine {cosines.mean():.4f}  least {cosines.min():.4f}"
        print(f"minilm, {len(mask):3} sentences, {what:33} {figures}", flush=True)

    for sentences in (real_samples.technical_sentences, real_samples.sentences):
        samples, held_out = sentences("calibration"), sentences("held out")
        function = load(source, dict.fromkeys(samples, (1, real_samples.TOKENS))).functions["main"]
        for options in ({"weights_only": 4, "rounding": "nearest"}, {"weights_only": 4}, {}):
            export(quantize(function, samples, **options), ours)
            show(ours, described(options), held_out)
        # The file's opset is too old for a scale for each channel.
        limits = {"op_types_to_quantize": ["MatMul"], "per_channel": False}
        quantize_by_peer(source.resolve(), theirs, samples, **UNSIGNED, **limits)
        show(theirs, "onnxruntime's", held_out)
    compare_times("minilm", ours, theirs, each_of(held_out)[0])


def passages(which: str, count: int = 16, length: int = 256) -> Samples:
    """SmolLM2's inputs for some passages of a text, each with an empty cache."""
    ids = np.array(DECODER["load_tokenizer"]().encode(real_samples.prose(which)).ids)
    starts = np.linspace(0, len(ids) - length, count).astype(int)
    ids = ids[starts[:, None] + np.arange(length)]
    empty = np.zeros((count, DECODER["HEADS"], 0, DECODER["DEPTH"]), np.float32)
    caches = {f"past_{name}": empty for name in DECODER["CACHE_NAMES"]}
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), **caches}


def perplexity(path: Path, samples: Samples) -> float:
    session, losses = onnxruntime.InferenceSession(path), []
    for feeds in each_of(samples):
        logits, following = session.run(["logits"], feeds)[0][0, :-1], feeds["input_ids"][0, 1:]
        logits -= logits.max(axis=1, keepdims=True)
        losses.append(np.log(np.exp(logits).sum(axis=1)) - logits[range(len(logits)), following])
    return float(np.exp(np.mean(losses)))


def smollm2(folder: Path) -> None:
    source, target = DECODER["model_path"](), folder / "ours.onnx"
    samples, held_out = passages("calibration"), passages("held out")
    print(f"smollm2, {'floats':47} perplexity {perplexity(source, held_out):.2f}", flush=True)
    shapes = {name: (1, *array.shape[1:]) for name, array in samples.items()}
    function = load(source, shapes).functions["main"]
    for options in ({"weights_only": 4, "rounding": "nearest"}, {"weights_only": 4}):
        start = time.perf_counter()
        export(quantize(function, samples, **options), target)
        seconds = time.perf_counter() - start
        figures = f"perplexity {perplexity(target, held_out):.2f}  {seconds:3.0f} s"
        print(f"smollm2, {described(options):47} {figures}", flush=True)


def main() -> None:
    for part in (resnet, other_classifiers, devices, minilm, smollm2):
        with tempfile.TemporaryDirectory() as folder:
            part(Path(folder))
