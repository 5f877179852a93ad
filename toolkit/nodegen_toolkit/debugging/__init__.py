"""Finds the first node at which a backend differs from the interpreter."""

# The work goes through these modules in turn:
#   watching   compiles and runs the function, with `operands` to copy its values
#   views      pairs each value of the source with the interpreter's result from the same inputs
#   rounding   decides whether a pair differs by more than rounding explains
#   search     goes through the pairs, and `findings` describes the first wrong one
#   reducing   cuts the function down to a few nodes that still differ

from nodegen_toolkit.debugging.comparison import Comparison, compare
from nodegen_toolkit.debugging.findings import Difference

__all__ = ["Comparison", "Difference", "compare"]
