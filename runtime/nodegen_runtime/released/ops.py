"""The first release's `ops` folder: the functions that its packs inherited, and its kernels."""

import pkgutil
from collections.abc import Iterator
from importlib import import_module
from types import ModuleType
from typing import Any

import nodegen_ops
from nodegen_runtime.ir.instruction import Buffer
from nodegen_runtime.opsets.kernels import NO_ACTIVATION
from nodegen_runtime.released import lowerings
from nodegen_runtime.tensor import Array, TensorType
from nodegen_standard import kernels, rewrites, training
from nodegen_standard.kernels import convolution as _convolution

_RENAMED = {"scratch_bytes": "convolution_scratch", "scale_type": "response_scale"}


def result_type(*types: Any, **members: Any) -> TensorType:
    """The convolution's type rule, which also took the members of the fused activation."""
    plain = {name: each for name, each in members.items() if name not in NO_ACTIVATION}
    return _convolution.result_type(*types, **plain)


def convolution(*arrays: Array | None, **members: Any) -> None:
    """The convolution's kernel, which also applied the fused activation."""
    buffers = [
        None if a is None else Buffer("operand", TensorType(a.dtype, a.shape)) for a in arrays
    ]
    inst = nodegen_ops.ConvolutionInst(buffers, members)
    inst.bind([array for array in arrays if array is not None])()


def __getattr__(name: str) -> object:
    if not name.startswith("_"):
        for module in _modules():
            if found := vars(module).get(_RENAMED.get(name, name)):
                return found
    raise AttributeError(f"no kernel or function of the standard ops is named {name!r}")


def _modules() -> Iterator[ModuleType]:
    yield from (lowerings, training)
    for package in (kernels, rewrites):
        for each in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
            yield import_module(each.name)
