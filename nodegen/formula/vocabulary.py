"""The operators, functions and constants of the formula language."""

import ast
import math

from nodegen.spec.schema import WIDE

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

# What `compute` bottoms out in, with the number of arguments. Every target implements these.
PRIMITIVES = {
    **dict.fromkeys(["neg", "abs", "sign", "floor", "ceil", "round", "trunc", "sqrt"], 1),
    **dict.fromkeys(["exp", "expm1", "log", "log1p", "erf", "isnan", "isinf"], 1),
    **dict.fromkeys(["sin", "cos", "tan", "asin", "acos", "atan"], 1),
    **dict.fromkeys(["sinh", "cosh", "tanh", "asinh", "acosh", "atanh"], 1),
    **dict.fromkeys(["logical_not", "bitwise_not"], 1),
    **dict.fromkeys(["add", "sub", "mul", "div", "pow", "remainder", "fmod"], 2),
    **dict.fromkeys(["maximum", "minimum", "lt", "le", "gt", "ge", "eq", "ne", "cast"], 2),
    **dict.fromkeys(["logical_and", "logical_or", "logical_xor"], 2),
    **dict.fromkeys(["bitwise_and", "bitwise_or", "bitwise_xor", "left_shift", "right_shift"], 2),
    "where": 3,
}

# What NumPy and PyTorch call some of those, for messages.
FOREIGN_NAMES = {
    "rint": "round",
    "around": "round",
    "fix": "trunc",
    "absolute": "abs",
    "fabs": "abs",
    "power": "pow",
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
