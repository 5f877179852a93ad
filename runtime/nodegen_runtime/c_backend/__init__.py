"""A backend that generates C for a function's exact shapes, builds it and loads it."""

from typing import TYPE_CHECKING

__all__ = ["CBackend", "c_source"]

if TYPE_CHECKING:
    from nodegen_runtime.c_backend.backend import CBackend, c_source
else:

    def __getattr__(name: str) -> object:
        # Generated packages import `ops` from here, and should not pay for the compiler.
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from nodegen_runtime.c_backend import backend

        return getattr(backend, name)
