from nodegen_runtime.formulas.compute import typed_formula
from nodegen_runtime.formulas.types import chained, number
from nodegen_runtime.primitives import PRIMITIVES

TESTS = {name for name, each in PRIMITIVES.items() if each.is_test}
"""The names of the primitives that give a bool."""
__all__ = ["TESTS", "chained", "number", "typed_formula"]
