"""Real ONNX models, downloaded from Hugging Face and kept in the user's cache folder."""

import tempfile
from pathlib import Path
from typing import Any

import platformdirs
from huggingface_hub import hf_hub_download

IMAGE_MODELS = {
    "resnet50": ("microsoft/resnet-50", "AutoModelForImageClassification"),
    "dinov2": ("facebook/dinov2-small", "AutoModel"),
}


def model_path(name: str) -> Path:
    """`minilm`, or one of IMAGE_MODELS, which take `pixel_values` of [1, 3, 224, 224]."""
    if name == "minilm":
        return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    folder = platformdirs.user_cache_path("nodegen-models", ensure_exists=True) / name
    if not folder.exists():
        staged = Path(tempfile.mkdtemp(dir=folder.parent))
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
