"""The text form of modules and of the IR. It derives from the ops' fields, so every pack has it."""

from nodegen_toolkit.text.parser import loads
from nodegen_toolkit.text.printer import dumps
from nodegen_toolkit.text.tokens import ParseError

__all__ = ["ParseError", "dumps", "loads"]
