"""ONNX's standard Backend API."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

import nodegen_runtime as rt
from nodegen_runtime import ModelError, RunError
from nodegen_toolkit.onnx.dialect import Dialect
from nodegen_toolkit.onnx.prepared import PreparedModel
from nodegen_toolkit.onnx.tensors import CODES


class Backend(base.Backend):
    """ONNX's Backend API, which runs a standard model and takes its shapes from the inputs.

    Use `onnx.backend` of a generated package, which is a subclass that sets `dialect`.
    """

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
        seed: int = 0,
        **kwargs: Any,
    ) -> PreparedModel:
        """Check `model`, a ModelProto or a path, and return an object whose `run` runs it.

        The first run imports and compiles the model, with `backend`, `optimize` and `skip` as for
        `rt.compile`. `packs` are further generated packages whose ops it may use, and `seed` starts
        its random numbers. Other keywords, which ONNX's test runner passes, are ignored. Raises a
        ModelError that lists all that is not supported.
        """
        if not cls.supports_device(device):
            raise ModelError(f"device {device!r} is not supported, only 'CPU'")
        if not isinstance(model, onnx.ModelProto | str | os.PathLike):
            raise ModelError(f"expected a ModelProto or a path, found {type(model).__name__}")
        if not isinstance(seed, int | np.integer) or not 0 <= seed < 1 << 64:
            raise ModelError(f"a seed is an integer from 0 up to 2**64, found {seed!r}")
        source = model if isinstance(model, onnx.ModelProto) else Path(model)
        options = {"backend": backend, "optimize": optimize, "skip": skip}
        return PreparedModel(cls.dialect.with_packs(packs), source, options, int(seed))

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        """Whether `prepare` accepts `model` with these arguments."""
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
        """Run one `node` on `inputs`, a list or a dict of arrays, and return its outputs.

        The node belongs to the newest opset, or to the keyword `opset_version`. Other keywords go
        to `prepare`, and `outputs_info` is ignored.
        """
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
        """Whether `device` is "CPU", with or without a number as in "CPU:0"."""
        return device.partition(":")[0] == "CPU"
