"""`load` and `save`, for the op sets of a dialect."""

import os
import pathlib
from collections.abc import Iterable
from types import ModuleType
from typing import TypeAlias

from nodegen_runtime.graph.module import Module
from nodegen_runtime.onnx import files
from nodegen_runtime.onnx.dialect import Dialect
from nodegen_runtime.onnx.importer import Importer
from nodegen_runtime.onnx.inputs import Shapes as Shapes
from nodegen_runtime.onnx.tensors import TensorReader

Path: TypeAlias = str | os.PathLike[str]
Packs: TypeAlias = Iterable[ModuleType]


def load(dialect: Dialect, path: Path, shapes: Shapes | None, packs: Packs) -> Module:
    dialect = dialect.with_packs(packs)
    with files.naming(path):
        file = pathlib.Path(path)
        model = files.read_model(file)
        return Importer(dialect, model, TensorReader(file)).run(shapes or {})
