"""The types, numbers and primitives of formulas as scalar C."""

from collections.abc import Sequence

import numpy as np

from nodegen_runtime.formulas.terms import Term
from nodegen_runtime.tensor import Array, DType, dtype_max, dtype_min, is_real, working_dtype

_FLOATS = {4: ("float", "f"), 8: ("double", "")}
_LONG_DOUBLE = ("long double", "l")
_INTEGERS = {1: "char", 2: "short", 4: "int", 8: "long long"}
OPERATORS = {
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "neg": "-{0}",
    "bitwise_and": "{0} & {1}",
    "bitwise_or": "{0} | {1}",
    "bitwise_xor": "{0} ^ {1}",
    "bitwise_not": "~{0}",
}
COMPARISONS = {
    "lt": "{0} < {1}",
    "le": "{0} <= {1}",
    "gt": "{0} > {1}",
    "ge": "{0} >= {1}",
    "eq": "{0} == {1}",
    "ne": "{0} != {1}",
    "isnan": "{0} != {0}",
}
"""These two tables hold for vectors too."""
_FORMS = {
    **OPERATORS,
    **COMPARISONS,
    "logical_and": "{0} & {1}",
    "logical_or": "{0} | {1}",
    "logical_xor": "{0} ^ {1}",
    "logical_not": "!{0}",
    "where": "{0} ? {1} : {2}",
    "choose": "{0} ? {1} : {2}",
    "isinf": "({0} == __builtin_inf()) | ({0} == -__builtin_inf())",
    "maximum": "(({0} > {1}) | ({0} != {0})) ? {0} : {1}",
    "minimum": "(({0} < {1}) | ({0} != {0})) ? {0} : {1}",
    "sign": "{0} != {0} ? {0} : ({0} > 0) - ({0} < 0)",
}
_FOR_FLOATS = {"div": "{0} / {1}"}
_FOR_INTEGERS = {
    "abs": "{0} < 0 ? -(uint64){0} : {0}",
    "maximum": "{0} > {1} ? {0} : {1}",
    "minimum": "{0} < {1} ? {0} : {1}",
    "left_shift": "(uint64){1} < {bits} ? (uint64){0} << {1} : 0",
    "right_shift": "(uint64){1} < {bits} ? {0} >> {1} : -({0} < 0)",
}
_IN_HEADER = ("remainder", "floor_div")
_LIBRARY_NAMES = {"abs": "fabs", "round": "rint"}


def ctype(dtype: DType) -> str:
    """The C type of an element. A bool is a byte.

    A type that C lacks is held as its bits, in an unsigned integer that only `cast` can take.
    """
    if dtype.kind == "f" and not _is_encoded(dtype):
        return _FLOATS.get(dtype.itemsize, _LONG_DOUBLE)[0]
    return f"{'signed' if dtype.kind == 'i' else 'unsigned'} {_INTEGERS[dtype.itemsize]}"


def _is_encoded(dtype: DType) -> bool:
    """Whether C lacks the type, as it does float16 and all narrower ones."""
    return working_dtype(dtype) != dtype


def literal(number: Array) -> str:
    """The C text of an array of one element."""
    if _is_encoded(number.dtype):
        return hex(int(number.view(f"u{number.itemsize}")))
    if number.dtype.kind != "f":
        value = int(number)
        is_small = abs(value) < 1 << 31 and number.dtype.kind != "u"
        text = str(value) if is_small else f"({ctype(number.dtype)}){value % (1 << 64)}ULL"
    elif np.isfinite(number):
        suffix = _FLOATS.get(number.itemsize, _LONG_DOUBLE)[1]
        text = np.format_float_scientific(number.flat[0], trim="0") + suffix
    elif np.isnan(number):
        text = '__builtin_nanf("")'
    else:
        text = "-__builtin_inff()" if number < 0 else "__builtin_inff()"
    return f"({text})" if text[0] in "-(" else text


def applied(primitive: str, operands: Sequence[str], dtype: DType, result: DType) -> str:
    """A primitive of operands that are names or literals. `dtype` is the last one's type.

    C works out short integers as `int`, so the value has to be assigned to a `ctype(result)`.
    """
    if primitive == "cast":
        return _cast(operands[0], dtype, result)
    forms = _FORMS | (_FOR_FLOATS if dtype.kind == "f" else _FOR_INTEGERS)
    if primitive in forms:
        return forms[primitive].format(*operands, bits=8 * dtype.itemsize)
    name, suffix = _FLOATS.get(dtype.itemsize, _LONG_DOUBLE)
    if dtype.kind != "f":
        function = f"{primitive}_{'int64' if dtype.kind == 'i' else 'uint64'}"
    elif primitive in _IN_HEADER:
        function = f"{primitive}_{name.replace(' ', '_')}"
    else:
        function = f"__builtin_{_LIBRARY_NAMES.get(primitive, primitive)}{suffix}"
    return f"{function}({', '.join(operands)})"


def scalar_lines(root: Term) -> tuple[str, ...]:
    """A term without loops as the body of a C function of the elements `x0`, `x1` and so on."""
    names: dict[Term, str] = {}
    lines: list[str] = []
    for term in root.ordered():
        if term.arguments:
            operands = [names[each] for each in term.arguments]
            value = applied(term.kind, operands, term.arguments[-1].dtype, term.dtype)
            names[term] = f"t{len(lines)}"
            lines.append(f"const {ctype(term.dtype)} {names[term]} = {value};")
        else:
            names[term] = f"x{term.detail}" if term.kind == "input" else typed_literal(term.detail)
    return (*lines, f"return {names[root]};")


def typed_literal(number: Array) -> str:
    """Like `literal`, where a small integer must not count as an `int`."""
    return f"(({ctype(number.dtype)}){literal(number)})"


def conversions(dtype: DType) -> dict[str, str]:
    """For templates/widening.j2: an element's type, the one to add up in, and casts of `x`."""
    wide = np.dtype(np.float64) if is_real(dtype) else dtype
    return {
        "type": ctype(dtype),
        "wide": ctype(wide),
        "widened": _cast("x", dtype, wide),
        "narrowed": _cast("x", wide, dtype),
    }


def saturation_limits(source: DType, target: DType) -> tuple[str, ...]:
    """The C numbers at which a float saturates as an integer type, and then what it becomes.

    The upper one is just past the greatest integer, which the float type may not hold.
    """
    least, greatest = dtype_min(target), dtype_max(target)
    floats = [np.array(float(each), source) for each in (least, greatest + 1)]
    integers = [np.array(each, working_dtype(target)) for each in (least, greatest)]
    return tuple(map(literal, floats + integers))


def _cast(value: str, dtype: DType, result: DType) -> str:
    """The C expression for a conversion.

    As in NumPy, it goes through the working type of a narrow type and so may round twice. The
    exception is from float64 to float16.
    """
    if _is_encoded(dtype) and dtype != result:
        return _cast(f"from_{dtype.name}({value})", working_dtype(dtype), result)
    if dtype == np.float64 and result == np.float16:
        return f"double_to_float16({value})"
    if dtype.kind == "f" and working_dtype(result).kind in "iu":
        low, beyond, least, greatest = saturation_limits(dtype, result)
        inside = f"{value} > {low} && {value} < {beyond} ? {value} : 0"
        limit = f"{value} >= {beyond} ? {greatest} : {value} <= {low} ? {least} : 0"
        dtype = working_dtype(result)
        value = f"(({ctype(dtype)})({inside}) | ({limit}))"
    if _is_encoded(result) and dtype != result:
        return f"to_{result.name}({_cast(value, dtype, working_dtype(result))})"
    return f"{value} != 0" if result.kind == "b" else f"({ctype(result)}){value}"
