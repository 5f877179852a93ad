"""Prints formulas as Python: builder calls, or calls of a target's primitives."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import groupby, pairwise
from typing import NamedTuple

from nodegen.emit.literals import Literals, tuple_of
from nodegen.formula.expr import Const, Expr, Form, number_of
from nodegen.formula.pattern import ROOT
from nodegen.formula.vocabulary import LIMITS
from nodegen.model import Contribution, Default, Formula, InputDef, Namespace, OpCall

_PRECEDENCE = {
    "or": 1,
    "and": 2,
    "not": 3,
    **dict.fromkeys(["<", "<=", ">", ">=", "==", "!=", "in", "not in", "is", "is not"], 4),
    "|": 5,
    "^": 6,
    "&": 7,
    **dict.fromkeys(["+", "-"], 8),
    **dict.fromkeys(["*", "/", "//", "%", "@"], 9),
    "**": 11,
}
"""How tightly each of Python's operators binds."""
_COMPARISON, _UNARY, _ATOM = 4, 10, 12
_SHORT_TEXT = 30

_MATH = ("prod", "sqrt", "exp", "log", "floor", "ceil")
_RUNTIME = ("is_constant", "is_number", "uniform", "unshared", "shows_in_types", *LIMITS)
_CONSUMERS = ("sum", "prod", "min", "max", "all", "any", "sorted")
_LOCALS = ("self", "g", "sig", "node", "root", "rt", "np", "math", "builtins", "prims", "irgen")
_CALLED = ("builder", "tuple", "isinstance", "int", "float", "list")


def _certain(expr: Expr) -> dict[Expr, None]:
    """The `let` names that evaluating an expression is sure to need, inner ones first."""
    found = {let: None for arg in expr.certain_args for let in _certain(arg)}
    return found | {expr: None} if expr.form is Form.LET else found


def _free_items(expr: Expr) -> list[Expr]:
    """The variables that an expression reads of the comprehensions around it."""
    parts = list(expr.walk())
    own = {item for part in parts if part.form is Form.CLAUSE for item in part.args[0].walk()}
    return [part for part in parts if part.form is Form.ITEM and part not in own]


def _may_be_complex(base: Expr, exponent: Expr) -> bool:
    is_whole, is_positive = isinstance(number_of(exponent), int), (number_of(base) or 0) > 0
    return not is_whole and not is_positive


def _is_chain(parts: Sequence[Expr]) -> bool:
    """Whether each comparison starts with what the one before ends with, as in `0 < x < 1`."""
    are_comparisons = all(
        part.form is Form.OPERATOR and _PRECEDENCE[part.name] == _COMPARISON for part in parts
    )
    return are_comparisons and all(a.args[1] is b.args[0] for a, b in pairwise(parts))


class Code(NamedTuple):
    """An expression, and the assignments of `let` names that must come before it."""

    statements: list[str]
    text: str


class Printer:
    """Prints the expressions of one function body.

    Fields are read from `owner`, or are parameters if it is empty. With `is_elementwise`, which
    suits a `compute` that has no optional input, a `let` name is worked out whether or not a
    branch needs it. With `defines_functions`, which suits an `element`, a long `let` name that may
    not be needed becomes a local function, where it would otherwise be written out at each use.
    """

    def __init__(
        self,
        literals: Literals,
        space: Namespace,
        owner: str = "self",
        parameters: Iterable[str] = (),
        is_elementwise: bool = False,
        spellings: Mapping[str, str] | None = None,
        defines_functions: bool = False,
    ) -> None:
        self._literals, self._imports, self._space = literals, literals.imports, space
        self._owner, self._is_elementwise = owner, is_elementwise
        self._taken = {*_LOCALS, *_CALLED, *parameters}
        self._builtins: set[str] = set()
        self._lets: dict[Expr, str] = {}
        self._known: dict[Expr, bool] = {}
        self._items: dict[Expr, str] = {}
        self._variables = {ROOT: "root", "_node": "node"}
        self._statements: list[str] = []
        self._spellings = spellings or {}
        self._defines_functions, self._lazy = defines_functions, False

    def _code(self, text: str) -> Code:
        pending, self._statements = self._statements, []
        return Code(pending, text)

    def value(self, expr: Expr) -> Code:
        return self._code(self.text(expr))

    def values(self, exprs: Iterable[Expr]) -> Code:
        """A tuple of them."""
        return self._code(tuple_of(map(self.text, exprs)))

    def replacement(self, formulas: Sequence[Formula]) -> Code:
        """One value for each result: a formula each, or one call that gives them all."""
        exprs = [formula.expr for formula in formulas]
        return self.value(exprs[0]) if len(exprs) == 1 else self.values(exprs)

    def failure(self, condition: Expr) -> Code:
        """What is true when the condition is not."""
        return self._code(self.negated(condition))

    def store(self, output: str, element: Expr, is_optional: bool) -> list[str]:
        """The lines that store an output's `element` formula. An absent output has none to run."""
        lets = dict(self._lets)
        statements, text = self.value(element)
        lines = [*statements, f"prims.store({output}, {text})"]
        if not is_optional:
            return lines
        # What is named under an `if` is forgotten after it.
        self._lets = lets
        return [f"if {output} is not None:", *(f"    {line}" for line in lines)]

    def contributions(
        self, all: Sequence[Contribution], is_element: bool, depth: int = 0
    ) -> list[str]:
        """The lines that add to gradients, where the first `depth` tests are known to hold."""
        lines = []
        for tests, group in groupby(all, lambda each: each.when[depth : depth + 1]):
            if not tests:
                lines += [line for each in group for line in self._accumulation(each, is_element)]
                continue
            is_negated = tests[0].form is Form.OPERATOR and tests[0].name == "not"
            test = tests[0].args[0] if is_negated else tests[0]
            statements, text = self.failure(test) if is_negated else self.value(test)
            # What is named or known under an `if` is forgotten after it.
            lets, known = dict(self._lets), dict(self._known)
            self._known[test] = not is_negated
            inner = self.contributions(list(group), is_element, depth + 1)
            self._lets, self._known = lets, known
            lines += [*statements, f"if {text}:", *(f"    {line}" for line in inner)]
        return lines

    def _accumulation(self, each: Contribution, is_element: bool) -> list[str]:
        arguments = [repr(each.input), self.text(each.value)]
        if is_element:
            place, within = (tuple_of(map(self.text, e)) for e in (each.indices, each.within))
            arguments = [each.input, place, arguments[1], within]
        return [*self._code("").statements, f"prims.accumulate({', '.join(arguments)})"]

    def variable(self, name: str) -> str:
        if name not in self._variables:
            self._variables[name] = self._fresh(name)
        return self._variables[name]

    def _fresh(self, wanted: str) -> str:
        stem = name = wanted.lstrip("_").partition(".")[0]
        count = 1
        while name in self._taken or name in self._builtins:
            count += 1
            name = f"{stem}_{count}"
        self._taken.add(name)
        return name

    def text(self, expr: Expr, least: int = 0) -> str:
        """The expression, in parentheses if it binds less tightly than `least`."""
        text, level = self._print(expr)
        return text if level >= least else f"({text})"

    def negated(self, expr: Expr) -> str:
        opposite = {"==": "!=", "!=": "==", "is": "is not", "is not": "is", "in": "not in"}
        if expr.form is Form.OPERATOR and expr.name in opposite:
            return self.text(Expr(Form.OPERATOR, opposite[expr.name], expr.args))
        if expr.form is Form.OPERATOR and expr.name == "not":
            return self.text(expr.args[0])
        if expr.form is Form.BUILTIN and expr.name == "is_float":
            return f"rt.as_dtype({self._arguments(expr)}) not in rt.FLOAT"
        return f"not {self.text(expr, _UNARY)}"

    def _arguments(self, expr: Expr) -> str:
        names = expr.keywords or ("",) * len(expr.args)
        pairs = zip(names, expr.args, strict=True)
        return ", ".join(
            f"{name}={self.text(arg)}" if name else self.text(arg) for name, arg in pairs
        )

    def _guarded(self, expr: Expr, least: int) -> str:
        """Print an operand that may not be evaluated, so its `let` names must not be hoisted."""
        was_lazy, self._lazy = self._lazy, self._lazy or not self._is_elementwise
        text = self.text(expr, least)
        self._lazy = was_lazy
        return text

    def _print(self, expr: Expr) -> tuple[str, int]:
        if isinstance(expr, OpCall):
            return self._op(expr), _ATOM
        if isinstance(expr, Const):
            text = self._literals.value(expr.value)
        elif isinstance(expr, Default):
            text = self._literals.member_value(expr.member, expr.member.default)
        else:
            return self._named(expr)
        return text, _UNARY if text.startswith("-") else _ATOM

    def _named(self, expr: Expr) -> tuple[str, int]:
        name, args = expr.name, expr.args
        match expr.form:
            case Form.FIELD:
                field = f"{self._owner}.{name}" if self._owner else self._spellings.get(name, name)
                return field, _ATOM
            case Form.BOUND:
                return f"sig[{name!r}]", _ATOM
            case Form.VARIABLE:
                return self.variable(name), _ATOM
            case Form.LET:
                return self._let(expr)
            case Form.LIST if len(args) == 1 and args[0].form is Form.STAR:
                inner = args[0].args[0]
                is_tuple = inner.form in (Form.BOUND, Form.FIELD, Form.COMPREHENSION)
                return self.text(inner) if is_tuple else f"tuple({self.text(inner)})", _ATOM
            case Form.LIST:
                return tuple_of(map(self.text, args)), _ATOM
            case Form.STAR:
                return f"*{self.text(args[0], _ATOM)}", _ATOM
            case Form.ATTRIBUTE:
                owner = self.text(args[0], _ATOM)
                return f"({owner}).{name}" if owner.isdigit() else f"{owner}.{name}", _ATOM
            case Form.INDEX:
                return f"{self.text(args[0], _ATOM)}[{self.text(args[1])}]", _ATOM
            case Form.SLICE if not args:
                return "...", _ATOM
            case Form.SUBSCRIPT:
                key = f"{self._imports.use('np')}.s_[{', '.join(map(self.text, args[1:])) or '()'}]"
                subscript = self._imports.ref("nodegen_standard.rewrites.subscripts.subscript")
                return f"{subscript}(g, {self.text(args[0])}, {key})", _ATOM
            case Form.ITEM:
                if expr not in self._items:
                    self._items[expr] = self._fresh(name.strip("_") or "unused")
                return self._items[expr], _ATOM
            case Form.COMPREHENSION:
                return f"tuple({self._comprehension(expr)})", _ATOM
            case Form.SLICE:
                ends = [self.text(arg, 1) for arg in args]
                written = ":".join("" if end == "None" else end for end in ends)
                return written.removesuffix(":"), _ATOM
            case Form.OPERATOR if name == "**" and _may_be_complex(*args):
                return f"rt.real({self._operator(name, args)[0]})", _ATOM
            case Form.OPERATOR:
                return self._operator(name, args)
            case Form.CHOICE if args[0] in self._known:
                return self._print(args[1 if self._known[args[0]] else 2])
            case Form.CHOICE:
                test = self.text(args[0], 1)
                in_both = _certain(args[1]).keys() & _certain(args[2]).keys()
                for let in filter(in_both.__contains__, _certain(args[1])):
                    self.text(let)
                return f"{self._guarded(args[1], 1)} if {test} else {self._guarded(args[2], 0)}", 0
            case Form.BUILTIN:
                return self._builtin(expr)
            case Form.FUNCTION:
                return f"{self._imports.ref(name)}({self._arguments(expr)})", _ATOM
            case Form.RUNTIME:
                function = self._imports.ref(f"nodegen_standard.rewrites.widening.{name}")
                return f"{function}(g, {self._arguments(expr)})", _ATOM
            case Form.METHOD:
                return f"g.{name}({self._arguments(expr)})", _ATOM
            case Form.PRIMITIVE if name in ("number", "chained"):
                return f"rt.{name}(prims, {self._arguments(expr)})", _ATOM
            case _:
                return f"prims.{name}({self._arguments(expr)})", _ATOM

    def _comprehension(self, expr: Expr) -> str:
        """Print a comprehension.

        A `let` name in it may read its variables, so it is not hoisted.
        """
        was_lazy, self._lazy = self._lazy, True
        parts = [self.text(expr.args[0])]
        for target, items, *tests in (clause.args for clause in expr.args[1:]):
            names = ", ".join(map(self.text, target.args or [target]))
            listed = self.text(items, 1)
            if items.form is Form.BUILTIN and items.name == "range":
                listed = listed.removeprefix("tuple(").removesuffix(")")
            parts += [f"for {names} in {listed}", *(f"if {self.text(test, 1)}" for test in tests)]
        self._lazy = was_lazy
        return " ".join(parts)

    def _let(self, expr: Expr) -> tuple[str, int]:
        if expr not in self._lets:
            if self._lazy:
                return self._lazy_let(expr)
            value = self.text(expr.args[0])
            self._lets[expr] = self._fresh(expr.name)
            self._statements.append(f"{self._lets[expr]} = {value}")
        return self._lets[expr], _ATOM

    def _lazy_let(self, expr: Expr) -> tuple[str, int]:
        """Print a `let` name that may be worked out only where it stands."""
        text, level = self._print(expr.args[0])
        if not self._defines_functions or len(text) <= _SHORT_TEXT:
            return text, level
        name, any_type = self._fresh(expr.name), self._imports.use("Any")
        items = [self.text(item) for item in _free_items(expr)]
        parameters = ", ".join(f"{item}: {any_type}" for item in items)
        if not items:
            self._statements.append(f"@{self._imports.ref('functools.cache')}")
        self._statements += [f"def {name}({parameters}) -> {any_type}:", f"    return {text}"]
        self._lets[expr] = f"{name}({', '.join(items)})"
        return self._lets[expr], _ATOM

    def _operator(self, symbol: str, args: tuple[Expr, ...]) -> tuple[str, int]:
        if symbol == "not" and args[0].form is Form.BUILTIN and args[0].name == "is_float":
            return self.negated(args[0]), _COMPARISON
        if len(args) == 1:
            level = _PRECEDENCE["not"] if symbol == "not" else _UNARY
            return f"{'not ' if symbol == 'not' else symbol}{self.text(args[0], level)}", level
        if symbol == "and" and _is_chain(args):
            text = self.text(args[0])
            for link in args[1:]:
                text += f" {link.name} {self._guarded(link.args[1], _COMPARISON + 1)}"
            return text, _COMPARISON
        level = _PRECEDENCE[symbol]
        groups_left = level != _COMPARISON and symbol != "**"
        # An `and` inside an `or` gets parentheses, for the reader.
        tighter = _PRECEDENCE["and"] + 1 if symbol == "or" else level + 1
        first = self.text(args[0], level if groups_left and symbol != "or" else tighter)
        show = self._guarded if symbol in ("and", "or") else self.text
        return f" {symbol} ".join([first, *(show(arg, tighter) for arg in args[1:])]), level

    def _builtin(self, expr: Expr) -> tuple[str, int]:
        name = expr.name
        if name == "is_float":
            return f"rt.as_dtype({self._arguments(expr)}) in rt.FLOAT", _COMPARISON
        if name in _MATH:
            name = f"{self._imports.use('math')}.{name}"
        elif name in _RUNTIME or name == "tensor_type":
            name = f"rt.{'TensorType' if name == 'tensor_type' else name}"
        elif name in self._taken and name not in _CALLED:
            name = f"{self._imports.use('builtins')}.{name}"
        self._builtins.add(name)
        if expr.name in _CONSUMERS and [arg.form for arg in expr.args] == [Form.COMPREHENSION]:
            text = f"{name}({self._comprehension(expr.args[0])})"
        else:
            text = f"{name}({self._arguments(expr)}{', strict=True' if expr.name == 'zip' else ''})"
        return f"tuple({text})" if expr.name in ("sorted", "reversed", "range") else text, _ATOM

    def _op(self, expr: OpCall) -> str:
        op = expr.op
        current = self._space.ops.get(op.method)
        is_visible = current is not None and current.package == op.package
        builder = "g" if is_visible else f"g.function.builder({op.package!r})"
        leading: list[InputDef] = []
        for field, name in zip(op.inputs, expr.keywords, strict=False):
            if field.name != name:
                break
            leading.append(field)
        names = ("",) * len(leading) + expr.keywords[len(leading) :]
        return f"{builder}.{op.method}({self._arguments(replace(expr, keywords=names))})"
