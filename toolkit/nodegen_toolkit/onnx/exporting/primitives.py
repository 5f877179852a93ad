"""The primitives of formulas as ONNX ops."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from nodegen_runtime.tensor import FLOAT, DType
from nodegen_toolkit.onnx.exporting.graph import Graph, Symbol

_SAME_NAME = """add sub mul abs sign floor ceil round sqrt exp log erf where sin cos tan asin acos
    atan sinh cosh tanh asinh acosh atanh"""
_OPS = {name: name.capitalize() for name in _SAME_NAME.split()} | {
    "maximum": "Max",
    "minimum": "Min",
    "lt": "Less",
    "le": "LessOrEqual",
    "gt": "Greater",
    "ge": "GreaterOrEqual",
    "eq": "Equal",
    "isnan": "IsNaN",
    "isinf": "IsInf",
    "logical_and": "And",
    "logical_or": "Or",
    "logical_xor": "Xor",
    "logical_not": "Not",
    "bitwise_and": "BitwiseAnd",
    "bitwise_or": "BitwiseOr",
    "bitwise_xor": "BitwiseXor",
    "bitwise_not": "BitwiseNot",
}


def primitive(graph: Graph, name: str, operands: list[Symbol], dtype: DType) -> Symbol:
    """A primitive or a cast, whose result is of `dtype`."""
    if name == "cast":
        return graph.cast(operands[0], dtype)
    if name in _OPS:
        return graph.op(_OPS[name], *operands)
    return _COMPOSED[name](graph, *operands)


def _number(graph: Graph, value: float, like: Symbol) -> Symbol:
    return graph.constant(np.array(value).astype(like.dtype))


def _differs(graph: Graph, a: Symbol, b: Symbol) -> Symbol:
    return graph.op("Not", graph.op("Equal", a, b))


def _neg(graph: Graph, x: Symbol) -> Symbol:
    return graph.op("Sub", _number(graph, 0, x), x) if x.dtype.kind == "u" else graph.op("Neg", x)


def _trunc(graph: Graph, x: Symbol) -> Symbol:
    return graph.op("Where", graph.op("Less", x, 0), graph.op("Ceil", x), graph.op("Floor", x))


def _div(graph: Graph, a: Symbol, b: Symbol) -> Symbol:
    """Divide, but never integers by 0 or by -1, either of which can stop the processor."""
    known = graph.constants.get(b.name)
    if a.dtype in FLOAT or (known is not None and (known > 0).all()):
        return graph.op("Div", a, b)
    is_special = graph.op("Equal", b, 0)
    if b.dtype.kind == "i":
        is_special = graph.op("Or", is_special, graph.op("Equal", b, -1))
    quotient = graph.op("Div", a, graph.op("Where", is_special, _number(graph, 1, b), b))
    return graph.op("Where", is_special, graph.op("Mul", a, b), quotient)


def _fmod(graph: Graph, a: Symbol, b: Symbol) -> Symbol:
    if a.dtype in FLOAT:
        return graph.op("Mod", a, b, fmod=1)
    rest = graph.op("Sub", a, graph.op("Mul", _div(graph, a, b), b))
    return graph.op("Where", graph.op("Equal", b, 0), _number(graph, 0, b), rest)


def _has_wrong_sign(graph: Graph, rest: Symbol, b: Symbol) -> Symbol:
    signs_differ = graph.op("Xor", graph.op("Less", rest, 0), graph.op("Less", b, 0))
    return graph.op("And", signs_differ, graph.op("Not", graph.op("Equal", rest, 0)))


def _remainder(graph: Graph, a: Symbol, b: Symbol) -> Symbol:
    rest = _fmod(graph, a, b)
    return graph.op("Where", _has_wrong_sign(graph, rest, b), graph.op("Add", rest, b), rest)


def _floor_div(graph: Graph, a: Symbol, b: Symbol) -> Symbol:
    if a.dtype in FLOAT:
        return graph.op("Round", graph.op("Div", graph.op("Sub", a, _remainder(graph, a, b)), b))
    correction = graph.cast(_has_wrong_sign(graph, _fmod(graph, a, b), b), a.dtype)
    return graph.op("Sub", _div(graph, a, b), correction)


def _pow(graph: Graph, a: Symbol, b: Symbol) -> Symbol:
    """A power. Integers are squared and multiplied, since runtimes would go by way of floats."""
    if a.dtype in FLOAT:
        return graph.op("Pow", a, b)
    one, known = _number(graph, 1, a), graph.constants.get(b.name)
    is_plain = known is not None and bool((known >= 0).all())
    bits = (
        int(known.max(initial=1)).bit_length()
        if known is not None and is_plain
        else 8 * b.dtype.itemsize
    )
    power, square = one, a
    for bit in range(bits):
        is_clear = graph.op("Equal", graph.op("BitwiseAnd", b, _number(graph, 1 << bit, b)), 0)
        power = graph.op("Where", is_clear, power, graph.op("Mul", power, square))
        square = graph.op("Mul", square, square)
    if is_plain:
        return power
    is_fraction = graph.op("And", graph.op("Less", b, 0), _differs(graph, graph.op("Abs", a), one))
    return graph.op("Where", is_fraction, _number(graph, 0, a), power)


def _log1p(graph: Graph, x: Symbol) -> Symbol:
    """The rounding error of `1 + x` is divided out."""
    one = _number(graph, 1, x)
    total = graph.op("Add", x, one)
    ratio = graph.op("Div", x, graph.op("Sub", total, one))
    is_plain = graph.op("Or", graph.op("Equal", total, 1), graph.op("Equal", x, np.inf))
    return graph.op("Where", is_plain, x, graph.op("Mul", graph.op("Log", total), ratio))


def _expm1(graph: Graph, x: Symbol) -> Symbol:
    """`exp(x) - 1`. Near zero it is `tanh(x / 2) * (exp(x) + 1)`, in which nothing cancels."""
    one, power = _number(graph, 1, x), graph.op("Exp", x)
    half = graph.op("Tanh", graph.op("Mul", x, _number(graph, 0.5, x)))
    near = graph.op("Mul", half, graph.op("Add", power, one))
    is_near = graph.op("Less", graph.op("Abs", x), one)
    return graph.op("Where", is_near, near, graph.op("Sub", power, one))


def _exp2(graph: Graph, x: Symbol) -> Symbol:
    return graph.op("Pow", _number(graph, 2, x), x)


def _log2(graph: Graph, x: Symbol) -> Symbol:
    """The quotient of two logarithms is a little off, so a power of two takes its exponent."""
    rough = graph.op("Div", graph.op("Log", x), _number(graph, math.log(2), x))
    nearest = graph.op("Round", rough)
    return graph.op("Where", graph.op("Equal", _exp2(graph, nearest), x), nearest, rough)


def _logb(graph: Graph, x: Symbol) -> Symbol:
    """The whole number nearest to the logarithm is the exponent, or one more."""
    size = graph.op("Abs", x)
    nearest = graph.op("Round", _log2(graph, size))
    is_past = graph.op("Greater", _exp2(graph, nearest), size)
    return graph.op("Sub", nearest, graph.cast(is_past, x.dtype))


def _shift(direction: str, graph: Graph, a: Symbol, count: Symbol) -> Symbol:
    """Shift any integer by any count. ONNX shifts only unsigned ones, by less than their width."""
    known, size = graph.constants.get(count.name), 8 * a.dtype.itemsize
    is_word = a.dtype.kind == "i" and size >= 32
    if is_word and known is not None and ((known >= 0) & (known < size - 1)).all():
        # The rules of specs/bitwise.yaml turn both forms into one shift again.
        if direction == "RIGHT":
            powers = np.left_shift(1, known.astype(a.dtype), dtype=a.dtype)
            return graph.op(
                "Div", graph.op("BitwiseAnd", a, graph.constant(-powers)), graph.constant(powers)
            )
        bits, places = graph.cast(a, f"uint{size}"), graph.constant(known, f"uint{size}")
        return graph.cast(graph.op("BitShift", bits, places, direction=direction), a.dtype)
    bits, places = graph.cast(a, "uint64"), graph.cast(count, "uint64")
    zero, width = _number(graph, 0, bits), _number(graph, 8 * a.dtype.itemsize, bits)
    sign = zero
    if direction == "RIGHT" and a.dtype.kind == "i":
        sign = graph.op("Sub", zero, graph.cast(graph.op("Less", a, 0), "uint64"))
    is_inside = graph.cast(graph.op("Less", places, width), "uint64")
    places = graph.op("Mul", places, is_inside)
    moved = graph.op("BitShift", graph.op("BitwiseXor", bits, sign), places, direction=direction)
    return graph.cast(graph.op("BitwiseXor", graph.op("Mul", moved, is_inside), sign), a.dtype)


_COMPOSED: dict[str, Callable[..., Symbol]] = {
    "ne": _differs,
    "neg": _neg,
    "trunc": _trunc,
    "div": _div,
    "fmod": _fmod,
    "remainder": _remainder,
    "floor_div": _floor_div,
    "pow": _pow,
    "log1p": _log1p,
    "expm1": _expm1,
    "exp2": _exp2,
    "log2": _log2,
    "logb": _logb,
    "left_shift": partial(_shift, "LEFT"),
    "right_shift": partial(_shift, "RIGHT"),
}
