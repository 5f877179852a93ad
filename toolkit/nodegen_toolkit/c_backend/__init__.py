"""A backend that generates C for a function, and either loads it or writes it as a bundle."""

from nodegen_toolkit.c_backend.backend import CBackend, c_source
from nodegen_toolkit.c_backend.bundles.api import Bundle, bundle

__all__ = ["Bundle", "CBackend", "bundle", "c_source"]
