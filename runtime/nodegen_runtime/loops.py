"""The loops of an instruction's `element` formula. `backend` has the classes of the result."""

from nodegen_runtime.opsets.instructions import loops_of

__all__ = ["loops_of"]
