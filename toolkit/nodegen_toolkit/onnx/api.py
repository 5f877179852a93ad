"""`load`, `save` and `export`, for the op sets of a dialect."""

import os
import pathlib
from collections.abc import Iterable, Mapping
from functools import partial
from types import ModuleType
from typing import TypeAlias, cast

import onnx

from nodegen_runtime import Bindings, Function, ModelError, Module
from nodegen_runtime.tensor import Array
from nodegen_toolkit.onnx import files, saved
from nodegen_toolkit.onnx.dialect import Dialect
from nodegen_toolkit.onnx.exporting.exporter import exporter_of
from nodegen_toolkit.onnx.importer import Importer, InitializerMaker, as_constant
from nodegen_toolkit.onnx.inputs import Shapes as Shapes
from nodegen_toolkit.onnx.inputs import usual_shapes, with_usual_shapes
from nodegen_toolkit.onnx.tensors import TensorReader
from nodegen_toolkit.onnx.trainable import Trainable as Trainable
from nodegen_toolkit.onnx.trainable import import_trainable
from nodegen_toolkit.onnx.writer import write_model

Path: TypeAlias = str | os.PathLike[str]
"""The path of a model's file."""
Source: TypeAlias = Path | bytes | onnx.ModelProto
"""A model to read: the path of its file, the bytes of that file, or the parsed model."""
Packs: TypeAlias = Iterable[ModuleType]
"""Generated packages, already imported, whose ops a model may use."""


def load(
    dialect: Dialect,
    path: Source,
    shapes: Shapes | None,
    packs: Packs,
    feeds: Mapping[str, Array] | None = None,
    *,
    trainable: Trainable = False,
    bindings: Bindings | None = None,
) -> Module:
    """Read the file at `path` with the ops of `dialect`, and return it as a module.

    This does the work of a generated package's `onnx.load`, which describes `shapes`, `packs`,
    `trainable` and `bindings`. `feeds` are arrays for a standard model's inputs. They give the
    inputs' shapes, and their values where those decide a shape.
    """
    dialect = dialect.with_packs(packs)
    # The import empties the model that it reads, so it must not be the caller's own.
    content = path.SerializeToString() if isinstance(path, onnx.ModelProto) else path
    file = None if isinstance(content, bytes) else _as_path(content)
    with files.naming(file or "the model"):
        model = files.read_model(file) if file else files.parsed(cast(bytes, content))
        reader, is_for_training = TensorReader(file), trainable is not False or bindings is not None
        if saved.is_saved_module(model):
            if shapes:
                raise ModelError("a saved module has its shapes already, so it takes no `shapes`")
            if is_for_training:
                raise ModelError(
                    "a saved module has its trainable placeholders already, and holds no values"
                    " for them, so it takes no `trainable` or `bindings`"
                )
            return saved.to_module(model, dialect.opsets, reader)

        given = shapes or ({} if feeds else usual_shapes(model))

        def run(store: InitializerMaker) -> Module:
            return Importer(dialect, model, reader, feeds, store=store).run(given)

        if is_for_training:
            return import_trainable(model, run, trainable, bindings)
        return run(as_constant)


def save(module: Module, path: Path) -> None:
    """Write `module` with all its functions to `path`, from which `load` reads it back equal.

    An earlier file stays until the new one is whole. Raises ModelError if it cannot be saved.
    """
    if not isinstance(module, Module):
        raise ModelError(f"save takes a Module, found {type(module).__name__}")
    file = _as_path(path)
    with files.naming(file):
        write_model(partial(saved.to_model, module), saved.constant_bytes(module), file)


def export(
    function: Function, path: Path, bindings: Bindings | None = None, *, usual: Shapes | None = None
) -> None:
    """Write `function` to `path` as a standard ONNX model, which other runtimes can run.

    The inputs that `bindings` has become the model's weights. Raises a ModelError that lists all
    that cannot be exported. `usual` has the shapes that `load` gives inputs with sizes that vary,
    unless it is told others.
    """
    if not isinstance(function, Function):
        raise ModelError(f"export takes a Function, found {type(function).__name__}")
    file = _as_path(path)
    with files.naming(file):
        exporter = exporter_of(function, bindings)
        write_model(
            lambda store: with_usual_shapes(exporter.model(store), usual or {}),
            exporter.constant_bytes,
            file,
        )


def _as_path(path: object) -> pathlib.Path:
    if not isinstance(path, str | os.PathLike):
        raise ModelError(f"expected a path, found {type(path).__name__}")
    return pathlib.Path(path)
