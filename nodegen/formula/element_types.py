"""Works out which element types a part of a formula may have, as far as the spec tells."""

from functools import lru_cache

from nodegen.formula.expr import Const, Expr, Form, Sort, is_primitive
from nodegen.formula.vocabulary import TESTS
from nodegen.model import OpCall
from nodegen.spec.schema import DTYPES, FLOATS

_BOOL, _UNKNOWN = frozenset(["bool"]), frozenset[str]()
_LITERALS: dict[type, str] = {bool: "bool", int: "int64", float: "float64"}
_PLAIN_TESTS = ("<", "<=", ">", ">=", "==", "!=", "in", "not in", "is", "is not", "not")


@lru_cache(maxsize=4096)
def dtypes_of(expr: Expr) -> frozenset[str]:
    """The types that a tensor or a number may have. It is empty if they are not known."""
    if isinstance(expr, Const):
        return frozenset(name for type_, name in _LITERALS.items() if type(expr.value) is type_)
    if expr.dtypes:
        return frozenset(expr.dtypes)
    if expr.form in (Form.LET, Form.SUBSCRIPT) or is_primitive(expr, "load"):
        return dtypes_of(expr.args[0])
    if expr.form is Form.CHOICE:
        return _any_of(expr.args[1:])
    if expr.form is Form.OPERATOR:
        is_logic = expr.name in ("&", "|", "^", "and", "or") and _any_of(expr.args) == _BOOL
        return _BOOL if is_logic or expr.name in _PLAIN_TESTS else _UNKNOWN
    if expr.form is Form.BUILTIN:
        return _BOOL if expr.name in ("is_float", "all", "any") else _UNKNOWN
    if is_primitive(expr, *TESTS):
        return _BOOL
    if is_primitive(expr, "cast"):
        return _named(expr.args[1])
    return _of_result(expr) if isinstance(expr, OpCall) and expr.sort is Sort.TENSOR else _UNKNOWN


def is_truth(expr: Expr) -> bool:
    """Whether a value is sure to be a bool."""
    return dtypes_of(expr) == _BOOL


def is_real(expr: Expr) -> bool:
    """Whether a value is sure to be a float."""
    dtypes = dtypes_of(expr)
    return bool(dtypes) and dtypes <= set(FLOATS)


def _any_of(exprs: tuple[Expr, ...]) -> frozenset[str]:
    found = [dtypes_of(each) for each in exprs]
    return _UNKNOWN.union(*found) if all(found) else _UNKNOWN


def _named(dtype: Expr) -> frozenset[str]:
    """The types that a literal or a type variable stands for."""
    if isinstance(dtype, Const):
        return frozenset([str(dtype.value)])
    return frozenset(dtype.cases) if dtype.form is Form.BOUND else _UNKNOWN


def _of_result(call: OpCall) -> frozenset[str]:
    op, variable = call.op, call.op.results[0].dtype
    arguments = dict(zip(call.keywords, call.args, strict=True))
    if variable in arguments:
        return _named(arguments[variable])
    if variable not in op.types:
        return frozenset([variable]) if variable in DTYPES else _UNKNOWN
    peers = [arguments.get(each.name) for each in op.inputs if each.dtype == variable]
    found = _any_of(tuple(each for each in peers if each and each.sort is Sort.TENSOR))
    # In a `compute`, an op takes any types, and a number beside a bool makes it a number too.
    is_promoted = "bool" in found and any(each and each.sort is Sort.PLAIN for each in peers)
    return found if found <= set(op.types[variable]) and not is_promoted else _UNKNOWN
