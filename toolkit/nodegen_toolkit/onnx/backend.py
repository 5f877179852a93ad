"""ONNX's standard Backend API. A model is compiled on first use, for the shapes that it meets."""

from __future__ import annotations

import os
import threading
from collections import OrderedDict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

import nodegen_runtime as rt
from nodegen_runtime import ModelError, Program, RunError, compile
from nodegen_runtime.opdef import Array
from nodegen_runtime.tooling import choices
from nodegen_toolkit.onnx import files
from nodegen_toolkit.onnx.dialect import Dialect
from nodegen_toolkit.onnx.importer import Importer
from nodegen_toolkit.onnx.inputs import fed_inputs
from nodegen_toolkit.onnx.saved import is_saved_module
from nodegen_toolkit.onnx.tensors import CODES, TensorReader, declared_dtype

CACHE_SIZE = 8


class PreparedModel(base.BackendRep):
    """Keeps the programs that it ran most recently. Several threads may run it at once."""

    def __init__(
        self, dialect: Dialect, model: onnx.ModelProto | Path, options: dict[str, Any]
    ) -> None:
        self._dialect, self._options = dialect, options
        self._path = model if isinstance(model, Path) else None
        self._reader = TensorReader(self._path)
        with self._naming():
            self._model = files.read_model(model) if isinstance(model, Path) else model
            if is_saved_module(self._model):
                raise ModelError("this is a saved module: `load` it, and compile a function")
            Importer(dialect, self._model, self._reader).check()
            graph = self._model.graph
        self._types = {info.name: info.type for info in graph.input}
        self._inputs = [info.name for info in fed_inputs(graph)]
        self._outputs = [info.name for info in graph.output]
        self._result = base.namedtupledict("Outputs", self._outputs)
        self._lock = threading.Lock()
        self._programs: OrderedDict[tuple[Hashable, tuple[str, ...], Hashable], Program]
        self._programs = OrderedDict()

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Inputs by position or by name. The outputs can be indexed both ways too."""
        feeds = self._feeds(inputs)
        outputs = self._program(feeds).run(feeds)
        result: tuple[Any, ...] = self._result(*(outputs[name] for name in self._outputs))
        return result

    def _naming(self) -> AbstractContextManager[None]:
        return files.naming(self._path) if self._path else nullcontext()

    def _feeds(self, inputs: Any) -> dict[str, Array]:
        if not isinstance(inputs, Mapping):
            arrays = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(arrays) != len(self._inputs):
                raise RunError(f"expected the inputs {self._inputs}, found {len(arrays)} arrays")
            inputs = dict(zip(self._inputs, arrays, strict=True))
        if missing := [name for name in self._inputs if name not in inputs]:
            raise RunError(f"missing a feed for {', '.join(map(repr, missing))}")
        feeds = {name: np.asarray(array) for name, array in inputs.items()}
        for name, array in feeds.items():
            if name not in self._types:
                raise RunError(f"no input is named {name!r}; {choices(name, self._inputs)}")
            if array.dtype != (dtype := declared_dtype(self._types[name])):
                raise RunError(f"feed {name!r}: expected {dtype}, found {array.dtype}")
        return feeds

    def _program(self, feeds: dict[str, Array]) -> Program:
        signature = frozenset((name, array.shape) for name, array in feeds.items())

        def key(names: tuple[str, ...]) -> tuple[Hashable, tuple[str, ...], Hashable]:
            return signature, names, tuple(feeds[name].tobytes() for name in names)

        with self._lock:
            for each in reversed(self._programs):
                if each[0] == signature and each == key(each[1]):
                    self._programs.move_to_end(each)
                    return self._programs[each]
            importer = Importer(self._dialect, self._model, self._reader, feeds)
            with self._naming():
                module = importer.run({})
            program = compile(module.functions["main"], **self._options)
            self._programs[key(tuple(importer.known.specialised))] = program
            if len(self._programs) > CACHE_SIZE:
                self._programs.popitem(last=False)
            return program


class Backend(base.Backend):
    """Each generated package has a subclass that sets `dialect`."""

    dialect: ClassVar[Dialect]

    @classmethod
    def prepare(
        cls,
        model: onnx.ModelProto | str | os.PathLike[str],
        device: str = "CPU",
        *,
        backend: str | rt.Backend = "interpreter",
        optimize: bool = True,
        packs: Iterable[ModuleType] = (),
        skip: Sequence[str] = (),
        **kwargs: Any,
    ) -> PreparedModel:
        """Check a model or its file. ONNX's test runner passes further keywords, for itself."""
        if not cls.supports_device(device):
            raise ModelError(f"device {device!r} is not supported, only 'CPU'")
        if not isinstance(model, onnx.ModelProto | str | os.PathLike):
            raise ModelError(f"expected a ModelProto or a path, found {type(model).__name__}")
        source = model if isinstance(model, onnx.ModelProto) else Path(model)
        options = {"backend": backend, "optimize": optimize, "skip": skip}
        return PreparedModel(cls.dialect.with_packs(packs), source, options)

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        try:
            cls.prepare(model, device, **kwargs)
        except ModelError:
            return False
        return True

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Run one node, in the newest opset or in `opset_version`."""
        names = [name for name in node.input if name]
        if not isinstance(inputs, Mapping):
            if len(inputs) != len(names):
                raise RunError(f"expected the inputs {names}, found {len(inputs)} arrays")
            inputs = dict(zip(names, inputs, strict=True))
        dtypes = {name: np.asarray(array).dtype for name, array in inputs.items()}
        codes = {n: CODES.get(t) or helper.np_dtype_to_tensor_dtype(t) for n, t in dtypes.items()}
        graph = helper.make_graph(
            [node],
            "node",
            [helper.make_tensor_value_info(name, code, None) for name, code in codes.items()],
            [helper.make_empty_tensor_value_info(name) for name in node.output if name],
        )
        version = kwargs.pop("opset_version", 1 if node.domain else onnx.defs.onnx_opset_version())
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid(node.domain, version)])
        return cls.prepare(model, device, **kwargs).run(inputs)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"
