"""What a backend needs to turn an instruction's `element` formula into loops of its own."""

from nodegen_runtime.elements.instruction import loops_of
from nodegen_runtime.elements.planning import Loops
from nodegen_runtime.elements.reading import flat_index
from nodegen_runtime.elements.terms import REDUCTIONS, Nest, Term, identity

__all__ = ["REDUCTIONS", "Loops", "Nest", "Term", "flat_index", "identity", "loops_of"]
