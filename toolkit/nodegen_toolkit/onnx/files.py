"""Reads model files, and names the file in whatever goes wrong with one."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import Message

from nodegen_runtime import ModelError, NodegenError
from nodegen_toolkit.files import read_limited
from nodegen_toolkit.onnx.formats import check_suffix, format_of

MAX_BINARY_BYTES = 2 << 30
"""Protobuf's own limit."""
MAX_TEXT_BYTES = 4 * MAX_BINARY_BYTES
"""A text format may spell a byte with four characters."""
MALFORMED = (NodegenError, ArithmeticError, AttributeError, LookupError, TypeError, ValueError)
"""What is raised by code that meets a value of the wrong kind, size or range in a model."""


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
    is_binary = format == "protobuf"
    with path.open("rb") as file:
        content = read_limited(file, MAX_BINARY_BYTES if is_binary else MAX_TEXT_BYTES)
    try:
        model = onnx.load_model_from_string(
            content if is_binary else content.decode("utf-8-sig"), format
        )
    except MemoryError:
        raise
    except Exception as error:
        # Each format's parser has an error class of its own.
        check_suffix(path)
        raise ModelError(f"not an ONNX model, or truncated or corrupt: {_detail(error)}") from None
    # A file that was cut between two fields still parses.
    if not model.HasField("graph") or not model.opset_import:
        check_suffix(path)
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
