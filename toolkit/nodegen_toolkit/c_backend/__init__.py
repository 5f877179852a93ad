"""A backend that generates C for a function's exact shapes, builds it and loads it."""

from nodegen_toolkit.c_backend.backend import CBackend, c_source

__all__ = ["CBackend", "c_source"]
