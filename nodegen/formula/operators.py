"""What the bit operators mean on their operands, and which comparisons can never be meant."""

import ast
from collections.abc import Callable, Sequence

from nodegen.diagnostics import unknown
from nodegen.formula.element_types import dtypes_of, is_real, is_truth
from nodegen.formula.expr import Const, Expr, Form, Sort, const, named_value, operator
from nodegen.formula.parse import Parsed
from nodegen.model import Namespace
from nodegen.spec.schema import DTYPES


def bit_operation(
    method: str, args: Sequence[Expr], call: Callable[[str, Sequence[Expr]], Expr], is_element: bool
) -> Expr:
    """`&`, `|`, `^` or `~` on tensors: the logical op `method` on bools, and else its bitwise twin.

    `call` builds the call of an op. On single elements, the bitwise primitives take bools too.
    """
    bitwise = method.replace("logical", "bitwise")
    if all(map(is_truth, args)):
        return call(method, args)
    if is_element:
        return call(bitwise, args)
    tensor = next(arg for arg in args if arg.sort is not Sort.PLAIN)
    if is_truth(tensor) or (dtypes_of(tensor) and "bool" not in dtypes_of(tensor)):
        return call(method if is_truth(tensor) else bitwise, args)
    named = Expr(Form.LET, "bits", (tensor,), tensor.sort) if tensor.args else tensor
    args = [named if arg is tensor else arg for arg in args]
    is_bool = operator("==", named.attribute("dtype"), const("bool"))
    return Expr(Form.CHOICE, "", (is_bool, call(method, args), call(bitwise, args)), Sort.TENSOR)


def check_bits(parsed: Parsed, node: ast.expr, symbol: str, args: Sequence[Expr]) -> None:
    if any(map(is_real, args)):
        fix = "compare the float first, as in `x != 0`"
        raise parsed.error(node, f"`{symbol}` works on integers and bools; {fix}")


def check_grouping(parsed: Parsed, node: ast.Compare, visit: Callable[[ast.expr], Expr]) -> None:
    """Refuse `x > 0 & x < 5` and `mask & x > 0`, in which `&` binds first."""
    for term in (node.left, *node.comparators):
        match term:
            case ast.BinOp(left=left, op=ast.BitAnd() | ast.BitOr() | ast.BitXor(), right=right):
                if parsed.is_in_parentheses(term):
                    continue
                if len(node.ops) > 1 or is_truth(visit(left)) != is_truth(visit(right)):
                    raise parsed.error(
                        term,
                        "`&`, `|` and `^` bind more tightly than a comparison; add parentheses, as"
                        " in `(x > 0) & (x < 5)`",
                    )


def check_words(
    parsed: Parsed, node: ast.expr, symbol: str, args: Sequence[Expr], space: Namespace
) -> None:
    """Refuse to compare an enum, a dtype or a number with a literal that it can never be."""
    if symbol not in ("==", "!=", "in", "not in"):
        return
    for subject, other in (map(named_value, args), map(named_value, reversed(args))):
        what, cases = _cases(subject, space)
        for word in map(named_value, other.args if other.form is Form.LIST else [other]):
            if not isinstance(word, Const) or word.value is None:
                continue
            if cases and word.value not in cases:
                raise unknown(parsed.at(node), what, str(word.value), cases)
            if isinstance(word.value, str) and subject.dtypes:
                message = f"{subject.name} is no text, so it is never {word.value!r}"
                raise parsed.error(node, message)


def _cases(expr: Expr, space: Namespace) -> tuple[str, tuple[str, ...]]:
    """What a value is called in a message, and the words that it may be compared with."""
    is_attribute = expr.form is Form.ATTRIBUTE and expr.name == "dtype"
    if is_attribute or (expr.cases and (expr.form is Form.BOUND or expr.cases == DTYPES)):
        return "dtype", DTYPES
    if not expr.cases:
        return "", ()
    # A base may share one formula among ops that each have some of the cases.
    members = [member for node in space.nodes.values() for member in node.members]
    shared = [each.cases for each in members if each.name == expr.name]
    others = [case for cases in shared if set(cases) >= set(expr.cases) for case in cases]
    return f"case of {expr.name}:", tuple(dict.fromkeys([*expr.cases, *others]))
