"""Differentiates a `compute` or `element` formula, with the gradients of the ops that it calls."""

from collections import Counter, defaultdict
from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from functools import reduce

from nodegen.formula.expr import (
    Const,
    Expr,
    Form,
    Sort,
    builtin,
    const,
    is_primitive,
    item_of,
    number_of,
    primitive,
)
from nodegen.formula.inline import inline, mapped, substituted
from nodegen.formula.limits import MAX_SIZE
from nodegen.formula.parse import MAX_DEPTH
from nodegen.model import Contribution, Derivative, Namespace, OpCall

_MOST_STEPS = 1000
_UNBOUNDED = {"div", "sqrt", "pow", "log", "log2", "log1p", "tan", "sinh", "cosh"}
_UNBOUNDED |= {"exp", "exp2", "expm1"}
"""These may give an infinity or NaN, for which a zero further along the chain must make up."""


class NoDerivative(Exception):
    """A formula cannot be differentiated. The message says why."""


def contributions(
    formulas: Sequence[tuple[Expr, Expr]], inputs: Container[str], space: Namespace
) -> tuple[Contribution, ...]:
    """All that is added to the gradients of some inputs, in primitives.

    Each formula comes with the gradient of its value: a field, or a load of all its elements.
    """
    sweep = _Sweep(inputs, space)
    for formula, grad in formulas:
        context = Contribution("", (), grad, within=grad.args[1:])
        sweep.back(sweep.prepared(formula), grad, context)
    roots = [expr for each in sweep.found for expr in each.exprs]
    if max((expr.depth for expr in roots), default=0) > 2 * MAX_DEPTH:
        raise NoDerivative("it nests too deeply")
    whole = _with_names(inline(Expr(Form.LIST, "", tuple(roots)), space.computes))
    lazy = sum(part.size for part in whole.walk() if part.form is Form.CHOICE)
    if whole.depth > 2.5 * MAX_DEPTH or lazy > 5 * MAX_SIZE:
        raise NoDerivative("it is too long")
    finished = iter(whole.args)
    return tuple(each.with_exprs([next(finished) for _ in each.exprs]) for each in sweep.found)


class _Sweep:
    """Passes gradients from a formula's value back to its inputs."""

    def __init__(self, inputs: Container[str], space: Namespace) -> None:
        self._inputs, self._space = inputs, space
        self.found: list[Contribution] = []
        self._varies: dict[Expr, bool] = {}
        self._steps = 0

    def prepared(self, formula: Expr) -> Expr:
        """The formula with each op written out that has no gradient formulas to use."""

        def expand(call: Expr) -> Expr:
            if not isinstance(call, OpCall) or self._rule(call).slopes is not None:
                return call
            if call.op.surrogate_gradient:
                raise NoDerivative(f"the gradient of {call.op.name} is not element-wise")
            return substituted(self.prepared(self._rule(call).compute), call)

        return mapped(formula, expand)

    def _rule(self, call: OpCall) -> Derivative:
        rule = self._space.derivatives.get((call.op.package, call.op.name))
        if rule is None:
            raise NoDerivative(f"{call.op.name} has no formula")
        return rule

    def _flowing(self, expr: Expr) -> list[Expr]:
        """The arguments through which a gradient flows."""
        if expr.form is Form.CHOICE or is_primitive(expr, "choose"):
            parts = expr.args[1:]
        elif is_primitive(expr, "reduce"):
            parts = expr.args[2:3]
        elif is_primitive(expr, "cast", "untyped", "pick"):
            is_whole = isinstance(expr.args[1], Const) and "float" not in _word(expr.args[1])
            parts = () if is_whole and expr.name != "pick" else expr.args[:1]
        elif (slopes := self._slopes(expr)) is not None:
            parts = tuple(expr.args[place] for place in slopes)
        else:
            is_structure = expr.form is not Form.PRIMITIVE and expr.sort is not Sort.PLAIN
            is_sum = is_primitive(expr, "fold") and "logical" not in _word(expr.args[0])
            parts = expr.args if is_structure or is_sum or expr.form is Form.CLAUSE else ()
        return [part for part in parts if self._is_varied(part)]

    def _is_varied(self, expr: Expr) -> bool:
        if expr not in self._varies:
            self._varies[expr] = bool(self._input_of(expr) or self._flowing(expr))
        return self._varies[expr]

    def _input_of(self, expr: Expr) -> str:
        is_field = expr.form is Form.FIELD and expr.sort is Sort.TENSOR
        name = expr.args[0].name if is_primitive(expr, "load") else expr.name if is_field else ""
        return name if name in self._inputs else ""

    def _slopes(self, expr: Expr) -> dict[int, Expr] | None:
        """By the place of each argument, its gradient in terms of the op's own fields."""
        if isinstance(expr, OpCall):
            slopes, names = self._rule(expr).slopes or {}, expr.keywords
        elif expr.form is Form.PRIMITIVE and ("", expr.name) in self._space.derivatives:
            rule = self._space.derivatives["", expr.name]
            slopes, names = rule.slopes or {}, tuple(arg.name for arg in rule.compute.args)
        else:
            return None
        return {place: slopes[name] for place, name in enumerate(names) if name in slopes}

    def back(self, root: Expr, grad: Expr, context: Contribution) -> None:
        """Pass the gradient `grad` of `root` back to the inputs in it.

        Each side of an `if`, and the body of each loop, gets a call of its own.
        """
        grads: dict[Expr, list[Expr]] = defaultdict(list)
        grads[root].append(grad)
        for expr in reversed(self._in_order(root, {}) if self._is_varied(root) else {}):
            self._steps += 1
            if self._steps > _MOST_STEPS:
                raise NoDerivative("it is too long")
            total = reduce(lambda a, b: primitive("add", a, b), grads[expr])
            if name := self._input_of(expr):
                self.found.append(replace(context, input=name, indices=expr.args[1:], value=total))
            elif expr.form is Form.CHOICE or is_primitive(expr, "choose"):
                self._back_through_choice(expr, total, context)
            elif is_primitive(expr, "reduce"):
                self._back_through_loop(expr, total, context)
            else:
                for argument, part in self._parts(expr, total):
                    grads[argument].append(part)

    def _in_order(self, expr: Expr, found: dict[Expr, None]) -> dict[Expr, None]:
        if expr not in found:
            is_branching = expr.form is Form.CHOICE or is_primitive(expr, "choose", "reduce")
            for part in () if is_branching else self._flowing(expr):
                self._in_order(part, found)
            found[expr] = None
        return found

    def _back_through_choice(self, expr: Expr, grad: Expr, context: Contribution) -> None:
        test, then, otherwise = expr.args
        if expr.form is Form.CHOICE:
            opposite = Expr(Form.OPERATOR, "not", (test,))
            sides = [replace(context, when=(*context.when, each)) for each in (test, opposite)]
        else:
            tests = primitive("cast", test, const("bool")), primitive("logical_not", test)
            sides = [replace(context, within=(*context.within, each)) for each in tests]
        self.back(then, grad, sides[0])
        self.back(otherwise, grad, sides[1])

    def _back_through_loop(self, expr: Expr, grad: Expr, context: Contribution) -> None:
        kind, variable, element, *condition = expr.args

        # Loops around it that it does not depend on are summed first, and so cost no more.
        call = primitive("collect", expr, grad, Expr(Form.LIST, "", context.within))
        collected = Expr(Form.LET, "collected", (call,))
        grad = item_of(collected, 0, Sort.TENSOR)
        within = Expr(Form.STAR, "", (item_of(collected, 1),))

        def over_all(kind: str, term: Expr) -> Expr:
            return primitive("reduce", const(kind), variable, term, *condition)

        if _word(kind) == "prod":
            # Zeros are counted apart, since a product cannot be divided by them.
            is_zero = primitive("eq", element, const(0))
            factor = primitive("where", is_zero, const(1), element)
            others = primitive("mul", grad, primitive("div", over_all("prod", factor), factor))
            is_alone = primitive("eq", over_all("sum", is_zero), is_zero)
            grad = primitive("where", is_alone, others, const(0))
        elif _word(kind) != "sum":
            is_chosen = primitive("eq", element, expr)
            ties = primitive("untyped", over_all("sum", is_chosen), const("float64"))
            grad = primitive("where", is_chosen, primitive("div", grad, ties), const(0))
        tests = [primitive("cast", test, const("bool")) for test in condition]
        self.back(element, grad, replace(context, within=(within, variable, *tests)))

    def _parts(self, expr: Expr, grad: Expr) -> list[tuple[Expr, Expr]]:
        """Each argument with what it gets of the gradient."""
        if expr.form is Form.LET:
            return [(expr.args[0], grad)]
        if is_primitive(expr, "cast", "untyped"):
            if not isinstance(expr.args[1], Const):
                is_float = builtin("is_float", expr.args[1])
                zero = primitive("where", const(False), grad, const(0))
                grad = Expr(Form.CHOICE, "", (is_float, grad, zero), Sort.TENSOR)
            return [(expr.args[0], grad)]
        slopes = self._slopes(expr)
        if slopes is None:
            raise NoDerivative("it keeps elements of a float input in a list")
        return [
            (expr.args[place], self._applied(slope, expr, grad))
            for place, slope in slopes.items()
            if self._is_varied(expr.args[place])
        ]

    def _applied(self, slope: Expr, call: Expr, grad: Expr) -> Expr:
        if isinstance(call, OpCall):
            fields: dict[str, Expr] = {call.op.results[0].name: call}
        else:
            own = self._space.derivatives["", call.name].compute.args
            fields = {"result": call} | {a.name: b for a, b in zip(own, call.args, strict=True)}

        def given(grad: Expr) -> Expr:
            return substituted(slope, call, fields | {"grad": grad}, _folded)

        plain = given(grad)
        is_product = not self._primitives(slope).isdisjoint(["mul", "div"])
        is_surrogate = isinstance(call, OpCall) and call.op.surrogate_gradient
        if not is_product or is_surrogate or _UNBOUNDED.isdisjoint(self._primitives(plain)):
            return plain
        return primitive("chained", grad, given(const(1.0)))

    def _primitives(self, expr: Expr) -> set[str]:
        """The primitives that an expression comes down to. A whole power counts as a product."""
        names = set()
        for part in expr.walk():
            exponent = number_of(part.args[-1]) if part.name == "pow" and part.args else None
            if isinstance(exponent, int) and exponent >= 0:
                names.add("mul")
            elif isinstance(part, OpCall):
                names |= self._primitives(self._space.computes[part.op.package, part.op.name])
            elif part.form is Form.PRIMITIVE:
                names.add(part.name)
        return names


_ON_NUMBERS = {"add": "+", "sub": "-", "mul": "*", "eq": "==", "lt": "<", "gt": ">", "neg": "-"}


def _word(expr: Expr) -> str:
    return str(expr.value) if isinstance(expr, Const) else ""


def _folded(expr: Expr) -> Expr:
    """Simplify a slope: an op on plain numbers becomes Python's operator, and `x ** 1` is `x`."""
    if expr.form not in (Form.OP, Form.PRIMITIVE):
        return expr
    numbers = [number_of(arg) for arg in expr.args]
    if expr.name == "pow" and numbers[1] == 1:
        return expr.args[0]
    if expr.name == "where" and expr.args[0].sort is Sort.PLAIN:
        if isinstance(expr.args[0], Const):
            return expr.args[1 if expr.args[0].value else 2]
        is_plain = all(arg.sort is Sort.PLAIN for arg in expr.args)
        return Expr(Form.CHOICE, "", expr.args) if is_plain else expr
    if expr.name in _ON_NUMBERS and all(arg.sort is Sort.PLAIN for arg in expr.args):
        if expr.name in ("eq", "sub") and numbers[0] is not None and numbers[1] is not None:
            return const(numbers[0] == numbers[1] if expr.name == "eq" else numbers[0] - numbers[1])
        return Expr(Form.OPERATOR, _ON_NUMBERS[expr.name], expr.args)
    return expr


def _with_names(root: Expr) -> Expr:
    """Give a name to each element that is used more than once."""
    uses: Mapping[Expr, int] = Counter(arg for part in root.walk() for arg in part.args)
    done: dict[Expr, Expr] = {}

    def named(expr: Expr) -> Expr:
        if expr not in done:
            done[expr] = replace(expr, args=tuple(map(named, expr.args)))
            is_computed = expr.form in (Form.PRIMITIVE, Form.CHOICE) and expr.sort is Sort.TENSOR
            if is_computed and uses[expr] > 1:
                done[expr] = Expr(Form.LET, "term", (done[expr],), Sort.TENSOR)
            elif expr.form is Form.LET and done[expr].args[0].form is Form.LET:
                done[expr] = done[expr].args[0]
        return done[expr]

    return named(root)
