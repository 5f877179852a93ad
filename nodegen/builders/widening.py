"""Keeps the short integers of a formula over whole tensors from wrapping around too early.

Each op of such a formula is a node, which wraps around in its own type. So arithmetic whose value
is converted, compared or divided is built a second time, in 64 bits, as a `compute` would do it.
"""

from dataclasses import replace
from functools import lru_cache

from nodegen.formula.element_types import dtypes_of
from nodegen.formula.expr import Const, Expr, Form, Sort
from nodegen.formula.inline import mapped
from nodegen.formula.vocabulary import COMPARISONS
from nodegen.model import STANDARD, Formula, NodeDef, OpCall
from nodegen.spec.schema import INTS

_SHORT = {dtype for dtype in INTS if "64" not in dtype}
_OVERFLOWING = ("add", "sub", "mul", "neg", "abs", "pow")
_NEEDING_EXACT = ("div", "remainder", "fmod", "maximum", "minimum", "sign", "abs")


def without_wrapping(formula: Formula, node: NodeDef) -> Formula:
    return replace(formula, expr=mapped(formula.expr, _Widener(node).changed))


class _Widener:
    def __init__(self, node: NodeDef) -> None:
        self._variables = {each.name: each.dtype for each in node.inputs}
        self._exact: dict[Expr, Expr] = {}
        """The 64-bit twin of each value that may have wrapped around."""
        self._sources: dict[Expr, Expr] = {}
        """For each of those, a tensor that it is made from and whose type it has."""

    def changed(self, expr: Expr) -> Expr:
        is_standard = isinstance(expr, OpCall) and expr.op.package == STANDARD
        name = expr.name if is_standard else ""
        is_choice = name == "where" or expr.form is Form.CHOICE
        tensors = [arg for arg in expr.args[is_choice:] if arg.sort is Sort.TENSOR]
        wrapped = [arg for arg in tensors if arg in self._exact]
        if not wrapped and not (name in _OVERFLOWING and tensors and _may_be_short(expr)):
            return expr
        source = self._sources[wrapped[0]] if wrapped else tensors[0]
        exact = replace(expr, args=tuple(self._wide(a) if a in tensors else a for a in expr.args))
        if name in COMPARISONS or (name == "convert_to" and not self._stores(expr, source)):
            return exact
        if wrapped and name in _NEEDING_EXACT:
            expr = Expr(Form.RUNTIME, "narrowed", (exact, source), Sort.TENSOR)
        elif not (name in _OVERFLOWING or is_choice or expr.form is Form.LET):
            return expr
        self._exact[expr], self._sources[expr] = exact, source
        return expr

    def _wide(self, tensor: Expr) -> Expr:
        return self._exact.get(tensor) or Expr(Form.RUNTIME, "widened", (tensor,), Sort.TENSOR)

    def _stores(self, conversion: Expr, source: Expr) -> bool:
        """Whether a conversion is sure to keep no more bits than its input's type has."""
        target = conversion.args[1]
        if isinstance(target, Const):
            return target.value in ("int8", "uint8") or dtypes_of(source) == {target.value}
        return target.form is Form.BOUND and self._variables.get(source.name) == target.name


@lru_cache(maxsize=4096)
def _may_be_short(tensor: Expr) -> bool:
    """The tensors that share a type variable have one type, so any of them can rule it out."""
    if tensor.form is Form.LET:
        return _may_be_short(tensor.args[0])
    if isinstance(tensor, OpCall) and (variable := tensor.op.results[0].dtype) in tensor.op.types:
        names = {each.name for each in tensor.op.inputs if each.dtype == variable}
        pairs = zip(tensor.keywords, tensor.args, strict=True)
        peers = [arg for name, arg in pairs if name in names and arg.sort is Sort.TENSOR]
        return not _SHORT.isdisjoint(tensor.op.types[variable]) and all(map(_may_be_short, peers))
    return not dtypes_of(tensor) or not _SHORT.isdisjoint(dtypes_of(tensor))
