"""Writes a term without loops as C over vectors of LANES elements.

The usual steps have a vector form. Any other goes lane by lane, as scalar C.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from nodegen_c_reference.scalar import ScalarProgram
from nodegen_runtime.formulas.terms import FLOAT32, FLOAT64, TRUTH, Term
from nodegen_runtime.tensor import NARROW, DType, working_dtype
from nodegen_toolkit.c_backend.formulas.expressions import (
    COMPARISONS,
    OPERATORS,
    applied,
    ctype,
    literal,
    saturation_limits,
    typed_literal,
)
from nodegen_toolkit.c_backend.formulas.quantizing import nearest_level
from nodegen_toolkit.c_backend.formulas.simplifying import simplified

_HOLDERS = {
    "float32": "vec",
    "float64": "wide",
    "float16": "halves",
    "bfloat16": "halves",
    "uint32": "bits",
    "int64": "longs",
    "uint64": "unsigned_longs",
    "float128": "extended",
}
"""`vector.h` and `types.h` have these types. All others are held in `ints`, where truth is -1.

NumPy calls `long double` float128, or float64 on a system where it is no wider than that.
"""
_FOR_TRUTHS = {
    "logical_and": "{0} & {1}",
    "logical_or": "{0} | {1}",
    "logical_xor": "{0} ^ {1}",
    "logical_not": "~{0}",
    "where": "pick_ints({0}, {1}, {2})",
}
_FOR_INTS = {
    "maximum": "larger_ints({0}, {1})",
    "minimum": "smaller_ints({0}, {1})",
    "where": "pick_ints({0}, {1}, {2})",
}
_FLOAT32_FUNCTIONS = {"mul", "abs", "sign", "maximum", "minimum", "where", "isinf", "sqrt"}
_FLOAT32_FUNCTIONS |= {"floor", "ceil", "round", "trunc", "exp", "expm1", "log", "log1p"}
_FLOAT32_FUNCTIONS |= {"exp2", "log2", "logb", "tanh", "erf", "sin", "cos"}
"""`functions.h` has `v_<name>` for each."""


class Formula(NamedTuple):
    """The body of a C function of the vectors `x0`, `x1` and so on."""

    inputs: tuple[DType, ...]
    result: DType
    lines: tuple[str, ...]


def holder(dtype: DType) -> str:
    """The C type of a vector of that element type."""
    return _HOLDERS.get(dtype.name, "ints")


def storage(dtype: DType) -> str:
    """What follows `load_`, `store_` and `splat_` in the functions for that element type."""
    if dtype in NARROW:
        return "uint8"
    return "half" if holder(dtype) == "halves" else dtype.name


def formula(program: ScalarProgram, inputs: Sequence[DType], *, is_stored: bool = True) -> Formula:
    """The program as C over vectors, with a parameter for each of the `inputs`."""
    root = program.term_for(inputs)
    lines, value = vector_lines(root, is_stored=is_stored)
    return Formula(tuple(inputs), root.dtype, (*lines, f"return {value};"))


def vector_lines(root: Term, *, is_stored: bool = True) -> tuple[list[str], str]:
    """The statements that work out the first `n` lanes of a term, and the C for its value.

    Storing a short integer drops the high bits of its lane, so they may hold anything if the result
    `is_stored` at once. They must be right if the kernel computes further with it.
    """
    root = simplified(root)
    terms = root.ordered()
    # The compiler must not merge a product into a sum, where NumPy rounds it first.
    in_arithmetic = {root, *(a for each in terms if each.kind != "cast" for a in each.arguments)}
    names: dict[Term, str] = {}
    lines: list[str] = []
    for term in terms:
        if not term.arguments:
            names[term] = _leaf(term)
            continue
        name = names[term] = f"t{len(names)}"
        goes_to_memory = is_stored and term is root
        if level := nearest_level(term, names):
            text: str | None = level if goes_to_memory else f"{level} - LEVEL_ORIGIN"
        else:
            text = _vector_form(term, names, is_stored=goes_to_memory)
        if text is None:
            lines += _lane_by_lane(term, names)
        else:
            lines.append(f"{holder(term.dtype)} {name} = {text};")
        if term.kind == "mul" and term.dtype == FLOAT64 and term in in_arithmetic:
            lines.append(f"ROUND_NOW({name});")
    return lines, names[root]


def _leaf(term: Term) -> str:
    if term.kind == "input":
        return f"x{term.detail}"
    return f"splat_{storage(term.dtype)}({literal(term.detail)})"


def _vector_form(term: Term, names: Mapping[Term, str], *, is_stored: bool) -> str | None:
    """The C expression for a term on whole vectors, or None if it must go lane by lane."""
    primitive, dtype = term.kind, term.arguments[-1].dtype
    if "extended" in (holder(dtype), holder(term.dtype)):
        return None
    operands = [names[each] for each in term.arguments]
    if primitive == "cast":
        return _conversion(operands[0], dtype, term.dtype, is_stored=is_stored)
    if dtype == FLOAT32 and primitive in _FLOAT32_FUNCTIONS:
        return f"v_{primitive}({', '.join(operands)})"
    if dtype == TRUTH:
        return _FOR_TRUTHS[primitive].format(*operands) if primitive in _FOR_TRUTHS else None
    if primitive in COMPARISONS:
        return _as_truth(COMPARISONS[primitive].format(*operands), dtype)
    if primitive in OPERATORS and dtype.kind == "f":
        return OPERATORS[primitive].format(*operands)
    if primitive in OPERATORS:
        # Only unsigned integers may wrap around.
        unsigned = "unsigned_longs" if dtype.itemsize == 8 else "bits"
        value = OPERATORS[primitive].format(*(f"({unsigned}){each}" for each in operands))
        return _wrapped(f"({holder(dtype)})({value})", dtype)
    if primitive == "div" and dtype.kind == "f":
        return "{} / {}".format(*operands)
    if holder(dtype) == "ints" and primitive in _FOR_INTS:
        return _FOR_INTS[primitive].format(*operands)
    return None


def _as_truth(comparison: str, dtype: DType) -> str:
    return f"CONVERT({comparison}, ints)" if dtype.itemsize == 8 else comparison


def _wrapped(text: str, dtype: DType) -> str:
    """A short integer in a wide lane has to wrap around as it would in its own type."""
    if dtype.kind not in "iu" or dtype.itemsize >= 4:
        return text
    return f"wrap_{'signed' if dtype.kind == 'i' else 'unsigned'}({text}, {8 * dtype.itemsize})"


def _conversion(value: str, source: DType, target: DType, *, is_stored: bool) -> str | None:
    if holder(source) == "halves":
        return f"widen_{source.name}({value})" if target == FLOAT32 else None
    if holder(target) == "halves":
        return f"narrow_{target.name}({value})" if source == FLOAT32 else None
    if working_dtype(source) != source or working_dtype(target) != target:
        return None
    if target == TRUTH:
        return _as_truth(f"{value} != 0", source)
    if source.kind == "f" and target.kind in "iu":
        return _saturated(value, source, target)
    number = f"-{value}" if source == TRUTH else value
    converted = f"CONVERT({number}, {holder(target)})"
    return converted if is_stored or np.can_cast(source, target) else _wrapped(converted, target)


def _saturated(value: str, source: DType, target: DType) -> str:
    """Floats as integers. A lane that is out of range converts as 0, and then gets its limit."""
    low, beyond, least, greatest = saturation_limits(source, target)
    mask, lanes = "longs" if source.itemsize == 8 else "ints", holder(target)
    inside = f"({holder(source)})(({mask}){value} & ({value} > {low}) & ({value} < {beyond}))"
    limits = [(f"{value} <= {low}", least), (f"{value} >= {beyond}", greatest)]
    parts = [f"(CONVERT({test}, {lanes}) & {limit})" for test, limit in limits]
    return " | ".join([f"CONVERT({inside}, {lanes})", *parts])


def _lane_by_lane(term: Term, names: Mapping[Term, str]) -> list[str]:
    operands = [_lane(each, names[each]) for each in term.arguments]
    value = applied(term.kind, operands, term.arguments[-1].dtype, term.dtype)
    stored = f"-(({value}) != 0)" if term.dtype == TRUTH else f"({ctype(term.dtype)})({value})"
    return [
        f"{holder(term.dtype)} {names[term]} = {{0}};",
        f"for (int lane = 0; lane < n; lane++) {names[term]}[lane] = {stored};",
    ]


def _lane(term: Term, name: str) -> str:
    if term.kind == "constant":
        return typed_literal(term.detail)
    return f"({name}[lane] != 0)" if term.dtype == TRUTH else f"(({ctype(term.dtype)}){name}[lane])"
