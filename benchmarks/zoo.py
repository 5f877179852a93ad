"""Real ONNX models, downloaded from Hugging Face and kept in the user's cache folder."""

import re
import tempfile
from pathlib import Path
from typing import Any

import platformdirs
from huggingface_hub import hf_hub_download

IMAGE_MODELS = {
    "resnet50": ("microsoft/resnet-50", "AutoModelForImageClassification"),
    "dinov2": ("facebook/dinov2-small", "AutoModel"),
}
PUBLISHED = {
    "minilm": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
    "kokoro": ("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"),
}


def model_path(name: str) -> Path:
    """`detector`, one of PUBLISHED, or one of IMAGE_MODELS.

    The last take `pixel_values` of [1, 3, 224, 224], and the detector of any height and width.
    """
    if name in PUBLISHED:
        return Path(hf_hub_download(*PUBLISHED[name]))
    folder = platformdirs.user_cache_path("nodegen-models", ensure_exists=True) / name
    if not folder.exists():
        staged = Path(tempfile.mkdtemp(dir=folder.parent))
        if name == "detector":
            _export_detector(staged / f"{name}.onnx")
        else:
            _export(*IMAGE_MODELS[name], staged / f"{name}.onnx")
        staged.rename(folder)
    return folder / f"{name}.onnx"


def _export(repository: str, auto_class: str, path: Path) -> None:
    import torch
    import transformers

    class FirstOutput(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = getattr(transformers, auto_class).from_pretrained(repository)

        def forward(self, pixel_values: Any) -> Any:
            return self.model(pixel_values)[0]

    example = (torch.zeros(1, 3, 224, 224),)
    torch.onnx.export(FirstOutput().eval(), example, path, input_names=["pixel_values"])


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
