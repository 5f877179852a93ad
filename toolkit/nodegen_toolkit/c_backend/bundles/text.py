"""How names and sizes are written in a bundle's C."""

import re
import string

from nodegen_runtime import Size
from nodegen_toolkit.c_backend.sizes import c_expression

_HARMLESS = frozenset((string.ascii_letters + string.digits + " _.,:;/-+=<>()[]#@'").encode())
"""With no `*`, `?` or backslash among them, these can end neither a string nor a comment."""
_LONGEST_NAME = 200
_FUNCTIONS = {"floor_div": "quotient", "max": "larger", "min": "smaller"}
"""`sizes.h` has these."""


def quoted(name: str) -> str:
    """A string literal that is also safe within a comment."""
    shown = name if len(name) <= _LONGEST_NAME else f"{name[:_LONGEST_NAME]}..."
    raw = shown.encode(errors="backslashreplace")
    return '"{}"'.format(
        "".join(chr(each) if each in _HARMLESS else f"\\{each:03o}" for each in raw)
    )


def identifier(name: str) -> str:
    """The letters and digits of a name, to follow a prefix."""
    return re.sub(r"[^A-Za-z0-9]+", "_", name[:_LONGEST_NAME]).strip("_") or "tensor"


def has_formula(size: int) -> bool:
    """Whether C can compute a size. It cannot if that takes an op's type rule, as to broadcast."""
    atoms = [atom for each in size.terms for atom in each] if isinstance(size, Size) else []
    return all(
        atom.kind == "dim" or (atom.kind in _FUNCTIONS and all(map(has_formula, atom.operands)))
        for atom in atoms
    )


def size_text(size: int, variable: str = "sizes[DIM_{}]") -> str:
    """A C expression. `variable` is that of a Dim, with braces for its name."""
    return c_expression(size, variable.format, _FUNCTIONS)
