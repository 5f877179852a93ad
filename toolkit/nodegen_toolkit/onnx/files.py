"""Reads model files in each of ONNX's formats, and names the file in whatever goes wrong."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import onnx
from google.protobuf.message import Message
from onnx.serialization import registry

from nodegen_runtime import ModelError, NodegenError
from nodegen_toolkit.files import read_limited

MAX_BINARY_BYTES = 2 << 30
"""Protobuf's own limit."""
MAX_TEXT_BYTES = 4 * MAX_BINARY_BYTES
"""A text format may spell a byte with four characters."""
MALFORMED = (NodegenError, ArithmeticError, AttributeError, LookupError, TypeError, ValueError)
"""What is raised by code that meets a value of the wrong kind, size or range in a model."""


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


def describe(error: BaseException) -> str:
    if isinstance(error, NodegenError):
        return str(error)
    return f"malformed ({type(error).__name__}: {error})"


@contextmanager
def naming(path: object) -> Iterator[None]:
    """Turn each failure into a ModelError that starts with the path, or a place in the file."""
    try:
        yield
    except OSError as error:
        raise ModelError(f"{path}: {error.strerror or error}") from error
    except (MemoryError, RecursionError) as error:
        raise ModelError(f"{path}: too large or too deeply nested") from error
    except MALFORMED as error:
        cause = None if isinstance(error, NodegenError) else error
        raise ModelError(f"{path}: {describe(error)}") from cause


def read_model(path: Path) -> onnx.ModelProto:
    """The model in a binary or text file, without its external data."""
    format = format_of(path)
    with path.open("rb") as file:
        content = read_limited(file, MAX_BINARY_BYTES if format == "protobuf" else MAX_TEXT_BYTES)
    try:
        return parsed(content, format)
    except ModelError:
        check_suffix(path)
        raise


def parsed(content: bytes, format: str = "protobuf") -> onnx.ModelProto:
    """The model that the bytes of a file hold."""
    try:
        model = onnx.load_model_from_string(
            content if format == "protobuf" else content.decode("utf-8-sig"), format
        )
    except MemoryError:
        raise
    except Exception as error:
        # Each format's parser has an error class of its own.
        raise ModelError(f"not an ONNX model, or truncated or corrupt: {_detail(error)}") from None
    # A file that was cut between two fields still parses.
    if not model.HasField("graph") or not model.opset_import:
        raise ModelError("not an ONNX model, or truncated: it lacks a graph or its opset imports")
    return model


def data_files(path: Path) -> list[Path]:
    """The files of external data that the model in a file names, in any of its graphs."""
    locations: set[str] = set()
    pending: list[Any] = [read_model(path)]
    while pending:
        message = pending.pop()
        if isinstance(message, onnx.TensorProto):
            locations |= {each.value for each in message.external_data if each.key == "location"}
            continue
        for field, value in message.ListFields():
            if field.message_type is not None:
                pending += [value] if isinstance(value, Message) else value
    return [path.parent / each for each in sorted(locations)]


def _detail(error: Exception) -> str:
    """A parser's message, on one line. That of ONNX's own syntax comes as bytes."""
    message = error.args[0] if len(error.args) == 1 else error
    text = message.decode(errors="replace") if isinstance(message, bytes) else str(message)
    return " ".join(text.split())[:300]
