"""The operators, functions and constants of the formula language."""

import ast
import math

from nodegen.spec.schema import WIDE
from nodegen_runtime import primitives

# Each operator's symbol on plain values, and the op that it is on tensors.
OPERATORS: dict[type[ast.AST], tuple[str, str | None]] = {
    ast.Add: ("+", "add"),
    ast.Sub: ("-", "sub"),
    ast.Mult: ("*", "mul"),
    ast.Div: ("/", "div"),
    ast.FloorDiv: ("//", None),
    ast.Mod: ("%", "remainder"),
    ast.Pow: ("**", "pow"),
    ast.MatMult: ("@", "matmul"),
    ast.BitAnd: ("&", "logical_and"),
    ast.BitOr: ("|", "logical_or"),
    ast.BitXor: ("^", "logical_xor"),
    ast.Invert: ("~", "logical_not"),
    ast.USub: ("-", "neg"),
    ast.UAdd: ("+", None),
    ast.Not: ("not", None),
    ast.And: ("and", None),
    ast.Or: ("or", None),
    ast.Lt: ("<", "lt"),
    ast.LtE: ("<=", "le"),
    ast.Gt: (">", "gt"),
    ast.GtE: (">=", "ge"),
    ast.Eq: ("==", "eq"),
    ast.NotEq: ("!=", "ne"),
    ast.In: ("in", None),
    ast.NotIn: ("not in", None),
    ast.Is: ("is", None),
    ast.IsNot: ("is not", None),
}
BIT_OPERATORS = ("&", "|", "^", "~")
"""These are the logical ops on bools, and the bitwise ones on integers."""

CONSTANTS: dict[str, float | str] = {"pi": math.pi, "inf": math.inf, "nan": math.nan}
CONSTANTS |= {name: name for name in WIDE}

NUMBER_TYPES = ("float64", "float32", "int64", "bool")
"""The types that a number may be taken for, if no tensor gives it one."""

TENSOR_ATTRIBUTES = ("shape", "dtype", "ndim", "size", "nbytes", "type")

# Functions on plain values, with their least and greatest number of arguments.
BUILTINS = {
    **dict.fromkeys(["len", "abs", "int", "float", "sum", "prod", "all", "any"], (1, 1)),
    **dict.fromkeys(["sorted", "reversed", "sqrt", "exp", "log", "floor", "ceil"], (1, 1)),
    **dict.fromkeys(["min", "max"], (1, 16)),
    "is_float": (1, 1),
    "range": (1, 3),
    "tensor_type": (2, 2),
}

# Functions of a dtype. An op set's own function or op of such a name goes first.
LIMITS = ("dtype_min", "dtype_max")

_OPERATORS_ALONE = ("floor_div", "choose")
"""The primitives that are written as `//` and `if`, and cannot be called by name."""

# What a formula on elements may call, with the number of arguments.
PRIMITIVES = {
    name: each.arity for name, each in primitives.PRIMITIVES.items() if name not in _OPERATORS_ALONE
} | {"cast": 2}
COMPARISONS, REDUCTIONS = primitives.COMPARISONS, primitives.REDUCTIONS
TESTS = [name for name, each in primitives.PRIMITIVES.items() if each.is_test]

# What NumPy and PyTorch call some of those, for messages.
FOREIGN_NAMES = {
    "rint": "round",
    "around": "round",
    "fix": "trunc",
    "absolute": "abs",
    "fabs": "abs",
    "power": "pow",
    "frexp": "logb",
    "ilogb": "logb",
    "mod": "remainder",
    "clamp": "clip",
    "astype": "cast",
    "to": "cast",
    "subtract": "sub",
    "multiply": "mul",
    "divide": "div",
    "negative": "neg",
    **{f"arc{name}{h}": f"a{name}{h}" for name in ("sin", "cos", "tan") for h in ("", "h")},
}
