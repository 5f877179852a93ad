"""Prints a size that varies as a C expression."""

from collections.abc import Callable, Mapping

from nodegen_runtime import Size
from nodegen_runtime.sizes import polynomials


def c_expression(size: object, variable: Callable[[str], str], functions: Mapping[str, str]) -> str:
    """A number or a size as C, in parentheses unless it is a single number, variable or call.

    `variable` gives the variable of a Dim from its name. `functions` names the C function for each
    of the operations `floor_div`, `max` and `min`.
    """

    def atom_text(atom: polynomials.Atom) -> str:
        if atom.kind == "dim":
            return variable(atom.operands[0])
        operands = ", ".join(c_expression(each, variable, functions) for each in atom.operands)
        return f"{functions[atom.kind]}({operands})"

    if not isinstance(size, Size):
        return str(size)
    text = polynomials.text(size.terms, atom_text)
    return text if size.atom else f"({text})"
