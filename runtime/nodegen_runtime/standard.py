"""The larger and the smaller of two sizes, found without comparing them."""

from nodegen_runtime.sizes.size import larger, smaller

__all__ = ["larger", "smaller"]
