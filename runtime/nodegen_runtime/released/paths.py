"""Modules that have moved, under the names by which programs, packs and pickles import them."""

import sys
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

_PICKLES = "nodegen_runtime.released.pickles"
_OPS = "nodegen_runtime.released.ops"
_OPS_MODULES = """addressing algebra autodiff bitwise convolution cumulative effects fusion indexing
    layout linalg local_response normalization pooling recommendation reduction resize sampling
    shape simplify slicing training upsampling"""

MOVED: dict[str, str | None] = {
    # Programs and packs
    "nodegen_runtime.c_backend": "nodegen_toolkit.c_backend",
    "nodegen_runtime.onnx": "nodegen_toolkit.onnx",
    "nodegen_runtime.ops": None,
    **{f"nodegen_runtime.ops.{name}": _OPS for name in _OPS_MODULES.split()},
    # Pickles
    "nodegen_runtime.backends": None,
    "nodegen_runtime.backends.backend": "nodegen_runtime",
    "nodegen_runtime.backends.bindings": "nodegen_runtime",
    "nodegen_runtime.backends.hooks": "nodegen_runtime",
    "nodegen_runtime.backends.pipeline": _PICKLES,
    "nodegen_runtime.c_backend.backend": "nodegen_toolkit.c_backend",
    "nodegen_runtime.graph.function": "nodegen_runtime.graph.module",
    "nodegen_runtime.graph.opset": "nodegen_runtime.opsets.opset",
    "nodegen_ops.families.addressing": "nodegen_ops",
    "nodegen_ops.families.algebra": "nodegen_ops",
    "nodegen_ops.families.c_backend": "nodegen_runtime.released.c_pickles",
    "nodegen_ops.families.indexing": "nodegen_ops",
    "nodegen_ops.families.slicing": "nodegen_ops",
}


class _Forwarder:
    """A finder and loader for Python's import system. Its modules read from the new ones."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        if name not in MOVED:
            return None
        # A real file wins, but not a folder in which an older checkout left only its bytecode.
        real = PathFinder.find_spec(name, path)
        if real is not None and real.has_location:
            return real
        return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """Python makes a plain module."""

    def exec_module(self, module: ModuleType) -> None:
        # A package that only held modules has nothing to forward.
        if (target := MOVED[module.__name__]) is None:
            return
        new = import_module(target)
        vars(module).update(__getattr__=partial(getattr, new), __dir__=partial(dir, new))


def install() -> None:
    sys.meta_path.insert(0, _Forwarder())
