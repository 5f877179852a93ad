"""What the first release's pickled programs call."""

from nodegen_runtime.passes.driver import compile
from nodegen_runtime.passes.job import compile_again

_generate = compile_again

__all__ = ["_generate", "compile"]
