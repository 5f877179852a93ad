"""The helpers for sizes and formulas that the guides show. `backend` has these and more."""

from nodegen_runtime.formulas.compute import typed_formula
from nodegen_runtime.sizes.holders import same
from nodegen_runtime.sizes.size import example_of

__all__ = ["example_of", "same", "typed_formula"]
