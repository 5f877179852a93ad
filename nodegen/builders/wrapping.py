"""Finds integer arithmetic in a `compute` that may wrap around before its value is widened."""

from typing import NamedTuple

from nodegen.formula.expr import Const, Expr, Form, Sort
from nodegen.model import Default, NodeDef
from nodegen.spec.schema import INTS

_NARROW = frozenset(dtype for dtype in INTS if "64" not in dtype)
_GROWING = ("add", "sub", "mul", "pow")
_KEEPING = (*_GROWING, "neg", "abs", "sign", "div", "remainder", "fmod", "maximum", "minimum")
_WIDENING = ("sqrt", "exp", "expm1", "log", "log1p", "erf", "sin", "cos", "tan", "tanh")


class _Held(NamedTuple):
    """The inputs' narrow types that a value may still be in, and whether it may have wrapped."""

    types: frozenset[str] = frozenset()
    may_wrap: bool = False


def wrapping_types(compute: Expr, node: NodeDef) -> list[str]:
    """The types in which that can happen. Wrapping into a result of the same type is meant."""
    search = _Search(node)
    last, result = search.held(compute), node.results[0].dtype
    if last.may_wrap and result != "bool" and result not in {each.dtype for each in node.inputs}:
        search.found |= last.types - {result}
    return [dtype for dtype in INTS if dtype in search.found]


class _Search:
    def __init__(self, node: NodeDef) -> None:
        self.found: set[str] = set()
        self._inputs = {each.name: _NARROW & {*node.dtypes(each.dtype)} for each in node.inputs}
        self._floats = {member.name for member in node.members if "float" in member.type}
        self._done: dict[Expr, _Held] = {}

    def held(self, expr: Expr) -> _Held:
        if expr not in self._done:
            self._done[expr] = self._work_out(expr)
        return self._done[expr]

    def _work_out(self, expr: Expr) -> _Held:
        if expr.form is Form.FIELD:
            return _Held(self._inputs.get(expr.name, frozenset()))
        parts = [self.held(arg) for arg in expr.args if arg.sort is Sort.TENSOR]
        if expr.form in (Form.LET, Form.CHOICE):
            types = frozenset().union(*(part.types for part in parts))
            return _Held(types, any(part.may_wrap for part in parts))
        if expr.form is not Form.PRIMITIVE or not parts:
            return _Held()
        if expr.name == "cast":
            return self._cast(parts[0], expr.args[1])
        if expr.name == "where":
            parts = parts[1:]
        elif expr.name not in (*_KEEPING, *_WIDENING):
            # Bit operations and tests are written with the width in mind.
            return _Held()
        types = _NARROW.intersection(*(part.types for part in parts)) if parts else frozenset()
        if expr.name in _WIDENING or any(map(self._is_float, expr.args)):
            types = frozenset()
        for part in parts:
            if part.may_wrap and not types:
                self.found |= part.types
        return _Held(types, expr.name in _GROWING or any(part.may_wrap for part in parts))

    def _cast(self, value: _Held, dtype: Expr) -> _Held:
        if dtype.form is Form.ATTRIBUTE and self.held(dtype.args[0]).types == value.types:
            return value
        is_narrow = isinstance(dtype, Const) and dtype.value in ("bool", "int8", "uint8")
        if value.may_wrap and not is_narrow:
            self.found |= value.types - {getattr(dtype, "value", None)}
        return _Held()

    def _is_float(self, expr: Expr) -> bool:
        """Whether it is a plain number with a fraction."""
        return expr.sort is Sort.PLAIN and any(
            isinstance(getattr(part, "value", None), float)
            or (isinstance(part, Default) and part.member.type == "float")
            or (part.form is Form.FIELD and part.name in self._floats)
            or (part.form in (Form.OPERATOR, Form.BUILTIN) and part.name in ("/", *_WIDENING))
            for part in expr.walk()
        )
