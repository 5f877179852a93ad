"""Compiles what PyTorch calls."""

from collections.abc import Callable

import nodegen_runtime as rt
from nodegen_runtime.sizes.guards import Building
from nodegen_toolkit.c_backend.toolchain import has_compiler

MOST_PROGRAMS = 64


def default_backend() -> str:
    return "c" if has_compiler() else "interpreter"


def compiled(build: Callable[[], rt.Function], backend: str | rt.Backend) -> rt.Program:
    """Build a function, which then takes only the sizes that pass the guards of that work."""
    with Building() as recording:
        function = build()
    function.guards.update(recording.guards)
    return rt.compile(function, backend)
