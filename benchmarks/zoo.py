"""Real ONNX models, downloaded from Hugging Face and kept in the user's cache folder."""

import logging
import re
import runpy
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import platformdirs
from huggingface_hub import hf_hub_download

DECODER = runpy.run_path(str(Path(__file__).parent.parent / "examples" / "generate_text.py"))
PUBLISHED = {
    "minilm": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "minilm_int8": ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
    "piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
    "kokoro": ("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"),
}


def model_path(name: str) -> Path:
    """One of PUBLISHED, or one of EXPORTERS, which is made on first use.

    Image models take `pixel_values` of [1, 3, 224, 224], and the detector of any height and width.
    """
    if name in PUBLISHED:
        return Path(hf_hub_download(*PUBLISHED[name]))
    folder = platformdirs.user_cache_path("nodegen-models", ensure_exists=True) / name
    if not folder.exists():
        staged = Path(tempfile.mkdtemp(dir=folder.parent))
        EXPORTERS[name](staged / f"{name}.onnx")
        staged.rename(folder)
    return folder / f"{name}.onnx"


def size_of(path: Path) -> int:
    """The bytes of a model, with its external data."""
    return sum(each.stat().st_size for each in path.parent.glob(f"{path.name}*"))


@contextmanager
def _quietly() -> Iterator[None]:
    """For onnxruntime's tools. They log much, and importing one turns on every library's log."""
    level = logging.root.level
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)
        logging.root.setLevel(level)


@_quietly()
def quantize_by_peer(source: Path, target: Path, samples: dict[str, Any], **options: Any) -> None:
    """With onnxruntime's static quantizer, by default per channel."""
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        rows = zip(*samples.values(), strict=True)

        def get_next(self) -> Any:
            row = next(self.rows, None)
            return row and {name: each[None] for name, each in zip(samples, row, strict=True)}

    quantization.quantize_static(source, target, Reader(), **{"per_channel": True, **options})


def _in_qdq_form(name: str, path: Path) -> None:
    """Unsigned activations and signed weights, which is what both peers run fastest."""
    from onnxruntime.quantization import QuantType

    import real_samples

    images = {"pixel_values": real_samples.images("calibration")}
    quantize_by_peer(model_path(name), path, images, activation_type=QuantType.QUInt8)


@_quietly()
def _minilm_in_float16(path: Path) -> None:
    import onnx
    from onnxruntime.transformers.float16 import convert_float_to_float16
    from onnxruntime.transformers.onnx_model import OnnxModel

    model = OnnxModel(convert_float_to_float16(onnx.load(model_path("minilm")), keep_io_types=True))
    model.topological_sort()
    onnx.save(model.model, path)


@_quietly()
def _decoder_in_4_bits(path: Path, accuracy_level: int) -> None:
    """Blocks of 32 weights. With level 4, a product may round its other side to 8 bits."""
    import onnx
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    model = onnx.load(DECODER["model_path"]())
    quantizer = MatMulNBitsQuantizer(
        model, block_size=32, is_symmetric=True, accuracy_level=accuracy_level
    )
    quantizer.process()
    onnx.save(quantizer.model.model, path)


def _export_layers(name: str, path: Path) -> None:
    import torch

    from torch_layers import Pretrained, UNet

    model = UNet() if name == "unet" else Pretrained(name)
    example = (torch.zeros(1, 3, 224, 224),)
    torch.onnx.export(model.eval(), example, path, input_names=["pixel_values"])


def _export(repository: str, auto_class: str, inputs: dict[str, Any], path: Path) -> None:
    """`inputs` has the shape and the type of each. The model gives its first output."""
    import torch
    import transformers

    class FirstOutput(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = getattr(transformers, auto_class).from_pretrained(repository)
            self.model.config.use_cache = False

        def forward(self, *values: Any) -> Any:
            return self.model(**dict(zip(inputs, values, strict=True)))[0]

    example = [torch.ones(shape, dtype=getattr(torch, dtype)) for shape, dtype in inputs.values()]
    torch.onnx.export(FirstOutput().eval(), tuple(example), path, input_names=list(inputs))


def _export_detector(path: Path) -> None:
    """DETR, followed by NonMaxSuppression. It gives the boxes that stay, and their classes."""
    import torch

    class Suppression(torch.autograd.Function):
        @staticmethod
        def forward(context: Any, boxes: Any, scores: Any) -> Any:
            return torch.zeros(2, 3, dtype=torch.int64)

        @staticmethod
        def symbolic(graph: Any, boxes: Any, scores: Any) -> Any:
            settings = (graph.op("Constant", value_t=torch.tensor([n])) for n in (20, 0.5, 0.05))
            return graph.op("NonMaxSuppression", boxes, scores, *settings, center_point_box_i=1)

    class Detector(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = _detr()

        def forward(self, pixel_values: Any) -> Any:
            found = self.model(pixel_values)
            scores = found.logits.softmax(-1)[..., :-1].transpose(1, 2)
            kept = Suppression.apply(found.pred_boxes, scores)
            return found.pred_boxes[0][kept[:, 2]], kept[:, 1]

    torch.onnx.export(
        Detector().eval(),
        (torch.zeros(1, 3, 224, 256),),
        path,
        input_names=["pixel_values"],
        output_names=["boxes", "classes"],
        dynamic_axes={"pixel_values": {2: "height", 3: "width"}},
        dynamo=False,
    )


def _detr() -> Any:
    """Its backbone is timm's, which needs torchvision. The weights fit transformers' own too."""
    import transformers
    from safetensors.torch import load_file

    def renamed(key: str) -> str:
        key = re.sub(r"model\.(conv|bn)1", r"model.embedder.embedder.\1", key)
        key = re.sub(r"\.layer(\d)\.", lambda m: f".encoder.stages.{int(m[1]) - 1}.layers.", key)
        key = re.sub(r"\.(conv|bn)(\d)\.", lambda m: f".layer.{int(m[2]) - 1}.{m[1]}.", key)
        key = key.replace("downsample.0", "shortcut.conv").replace("downsample.1", "shortcut.bn")
        return key.replace(".conv.", ".convolution.").replace(".bn.", ".normalization.")

    weights = load_file(hf_hub_download("facebook/detr-resnet-50", "model.safetensors"))
    backbone = transformers.ResNetConfig(out_features=["stage4"])
    return transformers.DetrForObjectDetection.from_pretrained(
        None,
        config=transformers.DetrConfig(backbone_config=backbone, num_labels=91),
        state_dict={renamed(key): tensor for key, tensor in weights.items()},
    )


_IMAGE = {"pixel_values": ((1, 3, 224, 224), "float32")}
_TEXT = {"input_ids": ((1, 64), "int64"), "attention_mask": ((1, 64), "int64")}
_SPEECH = {"input_features": ((1, 80, 3000), "float32"), "decoder_input_ids": ((1, 16), "int64")}
EXPORTERS: dict[str, Callable[[Path], None]] = {
    "resnet50": partial(_export, "microsoft/resnet-50", "AutoModelForImageClassification", _IMAGE),
    "dinov2": partial(_export, "facebook/dinov2-small", "AutoModel", _IMAGE),
    "distilgpt2": partial(_export, "distilbert/distilgpt2", "AutoModelForCausalLM", _TEXT),
    "whisper": partial(_export, "openai/whisper-tiny", "AutoModelForSpeechSeq2Seq", _SPEECH),
    "detector": _export_detector,
    "mobilenetv2": partial(_export_layers, "mobilenetv2"),
    "resnet18": partial(_export_layers, "resnet18"),
    "efficientnet": partial(_export_layers, "efficientnet"),
    "unet": partial(_export_layers, "unet"),
    "resnet50_int8": partial(_in_qdq_form, "resnet50"),
    "mobilenetv2_int8": partial(_in_qdq_form, "mobilenetv2"),
    "minilm_float16": _minilm_in_float16,
    "smollm2_int4": partial(_decoder_in_4_bits, accuracy_level=0),
    "smollm2_int4_level4": partial(_decoder_in_4_bits, accuracy_level=4),
}
