"""The table of the primitives that formulas are made of. The generator reads it too."""

from typing import NamedTuple


class Primitive(NamedTuple):
    """An operation on single elements, which every target implements.

    `kinds` has NumPy's letter for each kind of type that it works in: floats, signed and unsigned
    integers, and bools. A test gives a bool, and any other primitive the type of its operands.
    """

    arity: int
    kinds: str
    is_test: bool


def _family(names: str, arity: int, kinds: str, *, is_test: bool = False) -> dict[str, Primitive]:
    return dict.fromkeys(names.split(), Primitive(arity, kinds, is_test))


PRIMITIVES = {
    **_family("round sqrt exp exp2 expm1 log log2 log1p logb erf", 1, "f"),
    **_family("sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh", 1, "f"),
    **_family("neg sign", 1, "fiu"),
    **_family("abs floor ceil trunc", 1, "fiub"),
    **_family("isnan isinf", 1, "fiub", is_test=True),
    **_family("bitwise_not", 1, "iub"),
    **_family("logical_not", 1, "b", is_test=True),
    **_family("add sub div floor_div pow remainder fmod", 2, "fiu"),
    **_family("mul maximum minimum", 2, "fiub"),
    **_family("lt le gt ge eq ne", 2, "fiub", is_test=True),
    **_family("bitwise_and bitwise_or bitwise_xor", 2, "iub"),
    **_family("left_shift right_shift", 2, "iu"),
    **_family("logical_and logical_or logical_xor", 2, "b", is_test=True),
    **_family("where choose", 3, "fiub"),
}
"""Besides these there is `cast`, which leads from any type to any other."""

CONDITIONALS = ("where", "choose")
"""Their first operand is a bool. `where` works out both sides, and `choose` the one it takes."""
COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
OPPOSITES = {"lt": "ge", "le": "gt", "gt": "le", "ge": "lt", "eq": "ne", "ne": "eq"}
"""For each comparison of integers, the one that holds where it does not."""
REDUCTIONS = {"sum": "add", "prod": "mul", "max": "maximum", "min": "minimum"}
"""The kinds of reduction, each with the primitive that combines two of its elements."""
FORMULA_BACKEND = "nodegen.formula"
"""The backend of the instructions that only hold the `element` of a node that runs otherwise."""
