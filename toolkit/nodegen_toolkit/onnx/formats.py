"""Tells the formats of model files apart, to explain one that has another format's suffix."""

import re
from pathlib import Path
from typing import NamedTuple

from onnx.serialization import registry

from nodegen_runtime import ModelError


class _Format(NamedTuple):
    title: str
    suffix: str
    start: bytes
    """A pattern for how a model in this format begins."""


_BLANKS = rb"(?:\s|#[^\n]*\n)*+"
_FIELD = rb"(?:ir_version|producer_\w+|domain|model_version|doc_string|graph|opset_import)"
_FORMATS = {
    "protobuf": _Format("protobuf's binary format", ".onnx", rb"\x08[\x01-\x7f][\x12-\x42]"),
    "textproto": _Format("protobuf's text format", ".textproto", _BLANKS + _FIELD + rb"\s*[:{]"),
    "json": _Format("JSON", ".json", rb'\s*\{\s*"(?:ir_?[vV]ersion|producer|graph|opset)'),
    "onnxtxt": _Format("ONNX's own text syntax", ".onnxtxt", _BLANKS + rb"<\s*" + _FIELD),
}


def format_of(path: Path) -> str:
    """ONNX's name for the format that a file's suffix stands for."""
    return registry.get_format_from_file_extension(path.suffix) or "protobuf"


def check_suffix(path: Path) -> None:
    """Raise if the file begins like a model in another format than its suffix stands for."""
    expected = format_of(path)
    if expected not in _FORMATS or not path.is_file():
        return
    with path.open("rb") as file:
        start = file.read(1 << 16)
    for name, found in _FORMATS.items():
        if name != expected and re.match(found.start, start):
            raise ModelError(
                f"not an ONNX model in {_FORMATS[expected].title}, as its name says, but one in "
                f"{found.title}; give it the suffix {found.suffix}"
            ) from None
