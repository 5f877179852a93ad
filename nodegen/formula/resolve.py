"""Checks a formula's syntax against the allowed forms and known names, giving an Expr."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import takewhile

from nodegen.diagnostics import FollowOnError, SpecError, nearest, unknown
from nodegen.formula import calls, constants, operators
from nodegen.formula.element_types import is_truth
from nodegen.formula.expr import (
    Expr,
    Form,
    Sort,
    builtin,
    const,
    is_none,
    item_of,
    number_of,
    operator,
)
from nodegen.formula.limits import checked_size
from nodegen.formula.parse import Parsed, variables_of
from nodegen.formula.vocabulary import (
    BIT_OPERATORS,
    BUILTINS,
    CONSTANTS,
    FOREIGN_NAMES,
    LIMITS,
    OPERATORS,
    PRIMITIVES,
    TENSOR_ATTRIBUTES,
)
from nodegen.model import Formula, Namespace, OpCall
from nodegen.spec.schema import NARROW
from nodegen.spec.tree import Text


@dataclass(frozen=True)
class Scope:
    """What a formula can name.

    `dtype` is the element type of numbers that meet no tensor. `own` is the method of the op
    being defined, which in its `compute` or `lower` means the one in `inherited`. Inside a loop,
    `outer` is the scope around it and `bound` has the loop's variables.
    """

    names: Mapping[str, Expr]
    space: Namespace
    inherited: Namespace = field(default_factory=Namespace)
    lets: Mapping[str, Text] = field(default_factory=dict)
    allow_ops: bool = True
    elementwise: bool = False
    dtype: Expr | None = None
    own: str = ""
    resolver: Callable[[Parsed, Scope], Resolver] | None = None
    outer: Scope | None = None
    bound: frozenset[str] = frozenset()
    _resolved: dict[str, Expr | None] = field(default_factory=dict, init=False)

    def plain(self) -> Scope:
        return replace(self, allow_ops=False)

    def within(self, names: Mapping[str, Expr]) -> Scope:
        return replace(self, names={**self.names, **names}, outer=self, bound=frozenset(names))

    @property
    def variables(self) -> frozenset[str]:
        """The variables of all loops around here."""
        return self.bound | self.outer.variables if self.outer else self.bound

    @property
    def depth(self) -> int:
        return self.outer.depth + 1 if self.outer else 0

    def read_by(self, trees: Iterable[ast.expr]) -> set[str]:
        """The names that some formulas read, by themselves or through `let` names."""
        found: set[str] = set()
        pending = list(trees)
        while pending:
            fresh = variables_of(pending.pop()) - found
            found |= fresh
            pending += [Parsed(self.lets[name]).tree for name in fresh if name in self.lets]
        return found

    def formula(self, text: Text, *sorts: Sort) -> Formula:
        """Resolve a text whose value has one of `sorts`. A number will do for a tensor."""
        parsed = Parsed(text)
        expr = (self.resolver or Resolver)(parsed, self).visit(parsed.tree)
        if Sort.TENSOR in sorts and expr.sort is Sort.PLAIN and self.dtype is not None:
            expr = calls.as_tensor(expr, self.dtype, self.elementwise)
        if sorts and expr.sort not in sorts:
            raise SpecError(text.at, f"expected {sorts[0].value}, found {expr.sort.value}")
        checked_size(expr, text, defines_functions=self.resolver is not None)
        return Formula(" ".join(text.value.split()), expr, text.at)

    def let(self, name: str) -> Expr:
        if name not in self._resolved and None not in self._resolved.values():
            # The names that it mentions go first, so that a long chain of them nests no calls.
            mentioned = {name}
            for each, text in reversed(list(self.lets.items())):
                # What a comprehension mentions may need its variables.
                if each in mentioned and each not in self._resolved and " for " not in text.value:
                    mentioned.update(Parsed(text).variables())
            for each in takewhile(name.__ne__, self.lets):
                if each in mentioned:
                    self._owner(each)._let(each)
        return self._owner(name)._let(name)

    def _owner(self, name: str) -> Scope:
        """The outermost scope that has all the variables which a `let` name reads."""
        if self.outer is None or self.bound & self.read_by([Parsed(self.lets[name]).tree]):
            return self
        return self.outer._owner(name)

    def _let(self, name: str) -> Expr:
        text = self.lets[name]
        if name not in self._resolved:
            if sum(expr is None for expr in self._resolved.values()) > 8:
                raise SpecError(text.at, "`let` names go too deep here; define each before its use")
            self._resolved[name] = None
            try:
                value = self.formula(text).expr
            finally:
                del self._resolved[name]
            self._resolved[name] = Expr(Form.LET, name, (value,), value.sort)
        found = self._resolved[name]
        if found is None:
            raise SpecError(text.at, f"{name!r} is defined in terms of itself")
        return found


class Resolver:
    """Turns the syntax of one formula into an Expr, or raises SpecError at the faulty part."""

    def __init__(self, parsed: Parsed, scope: Scope) -> None:
        self.parsed, self.scope = parsed, scope

    def within(self, names: Mapping[str, Expr]) -> Resolver:
        return Resolver(self.parsed, self.scope.within(names))

    def visit(self, node: ast.expr) -> Expr:
        match node:
            case ast.Constant(value=value) if isinstance(value, int | float | str | None):
                if isinstance(value, int) and value.bit_length() > 64:
                    raise self.parsed.error(node, "this integer does not fit in 64 bits")
                return const(value)
            case ast.Name():
                return self.name(node)
            case ast.List(elts=items) | ast.Tuple(elts=items):
                return self.items(items)
            case ast.Attribute():
                return self.attribute(node)
            case ast.Subscript():
                return self.subscript(node)
            case ast.UnaryOp(op=op, operand=operand):
                return self.operator(node, op, [self.visit(operand)])
            case ast.BinOp(left=left, op=op, right=right):
                return self.operator(node, op, [self.visit(left), self.visit(right)])
            case ast.BoolOp(op=op, values=values):
                return self.operator(node, op, [self.visit(value) for value in values])
            case ast.Compare():
                return self.comparison(node)
            case ast.IfExp():
                return self.choice(node)
            case ast.GeneratorExp() | ast.ListComp():
                return self.comprehension(node)
            case ast.Call(func=ast.Name(id="log2")) if self._is_over_params(node):
                return const(constants.value_of(self.parsed, node, self.scope.space.params))
            case ast.Call(func=ast.Name(id=name)):
                if any(keyword.arg is None for keyword in node.keywords):
                    raise self.parsed.error(node, "a formula cannot use **arguments")
                given = [calls.Argument("", self.visit(arg), arg) for arg in node.args]
                given += [
                    calls.Argument(k.arg or "", self.visit(k.value), k) for k in node.keywords
                ]
                return self.call(node, name, given)
            case ast.Call(func=ast.Attribute(value=owner, attr=name)):
                raise self.parsed.error(node, self._dotted_call(owner, name))
        what = "a call of anything but a name" if isinstance(node, ast.Call) else "this"
        raise self.parsed.error(node, f"a formula cannot hold {what} ({type(node).__name__})")

    def _is_over_params(self, node: ast.expr) -> bool:
        """Whether a formula reads some params, and nothing else."""
        scope, read = self.scope, variables_of(node)
        return bool(read) and read <= scope.space.params.keys() - {*scope.names, *scope.lets}

    def _dotted_call(self, owner: ast.expr, name: str) -> str:
        """What to write for `np.rint(x)` or `x.abs()`."""
        is_method = not isinstance(owner, ast.Name) or owner.id in self.scope.names
        known = [*self.scope.space.ops, *PRIMITIVES, *BUILTINS]
        ours = name if name in known else FOREIGN_NAMES.get(name) or nearest(name, known)
        problem = f"a formula calls functions by their names alone, found `.{name}(...)`"
        if ours is None:
            return f"{problem}; for Python of your own, give the op a `kernel`"
        return f"{problem}; write `{ours}({'x, ...' if is_method else '...'})`"

    def plain(self, node: ast.expr) -> Expr:
        expr = self.visit(node)
        if expr.sort is not Sort.PLAIN:
            hint = "; `where` chooses between elements" if expr.sort is Sort.TENSOR else ""
            message = f"expected {Sort.PLAIN.value}, found {expr.sort.value}{hint}"
            raise self.parsed.error(node, message)
        return expr

    def name(self, node: ast.Name) -> Expr:
        scope = self.scope
        if node.id in scope.names:
            return scope.names[node.id]
        if node.id in scope.lets:
            return scope.let(node.id)
        if node.id in scope.space.params:
            return const(scope.space.params[node.id])
        if node.id in CONSTANTS:
            return const(CONSTANTS[node.id])
        if node.id in NARROW:
            return const(node.id)
        raise unknown(self.parsed.at(node), "name", node.id, self.known_names)

    @property
    def known_names(self) -> list[str]:
        return [*self.scope.names, *self.scope.lets, *self.scope.space.params]

    def items(self, nodes: Sequence[ast.expr]) -> Expr:
        items = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                inner = self.visit(node.value)
                if inner.sort is Sort.TENSOR:
                    raise self.parsed.error(node, "cannot unpack a tensor")
                items.append(Expr(Form.STAR, "", (inner,), inner.sort))
            else:
                items.append(self.visit(node))
        has_tensors = any(item.sort is not Sort.PLAIN for item in items)
        return Expr(Form.LIST, "", tuple(items), Sort.TENSORS if has_tensors else Sort.PLAIN)

    def comprehension(self, node: ast.GeneratorExp | ast.ListComp) -> Expr:
        inner, clauses = self, []
        for clause in node.generators:
            lists = inner.iterated(clause)
            names = [each.id for each in ast.walk(clause.target) if isinstance(each, ast.Name)]
            items = [
                Expr(Form.ITEM, name, sort=Sort.PLAIN if each.sort is Sort.PLAIN else Sort.TENSOR)
                for name, each in zip(names, lists, strict=True)
            ]
            inner = inner.within(dict(zip(names, items, strict=True)))
            ends = items[0], lists[0]
            if len(items) > 1:
                ends = Expr(Form.LIST, "", tuple(items)), builtin("zip", *lists)
            clauses.append(Expr(Form.CLAUSE, "", (*ends, *map(inner.plain, clause.ifs))))
        item = inner.visit(node.elt)
        sort = Sort.PLAIN if item.sort is Sort.PLAIN else Sort.TENSORS
        return Expr(Form.COMPREHENSION, "", (item, *clauses), sort)

    def iterated(self, clause: ast.comprehension) -> list[Expr]:
        """The list that each variable of a `for` runs over."""
        targets = clause.target.elts if isinstance(clause.target, ast.Tuple) else [clause.target]
        match clause.iter:
            case ast.Call(func=ast.Name(id="zip"), args=args, keywords=[]) if len(targets) > 1:
                lists = [self.visit(arg) for arg in args]
            case ast.Call(func=ast.Name(id="enumerate"), args=[arg], keywords=[]):
                items = self.visit(arg)
                lists = [builtin("range", builtin("len", items)), items]
            case _:
                lists = [self.visit(clause.iter)]
        if len(targets) != len(lists) or not all(isinstance(t, ast.Name) for t in targets):
            message = "a `for` has one name, or one for each list of a `zip` or an `enumerate`"
            raise self.parsed.error(clause.target, message)
        for each in lists:
            if each.sort not in (Sort.PLAIN, Sort.TENSORS) or each.form is Form.CONST:
                raise self.parsed.error(clause.iter, f"cannot loop over {each.sort.value}")
        for target in targets:
            self.check_fresh(target)
        return lists

    def check_fresh(self, variable: ast.expr) -> None:
        """Refuse a loop variable that is no plain name, or hides one that a `let` reads."""
        scope, name = self.scope, getattr(variable, "id", "")
        if not (name.isascii() and name.strip("_")) and name != "_":
            raise self.parsed.error(variable, f"{name!r} cannot be a variable")
        is_taken = name in scope.lets or (name in scope.names and name not in scope.variables)
        if is_taken and any(name in Parsed(text).variables() for text in scope.lets.values()):
            raise self.parsed.error(variable, f"the name {name!r} is taken; choose another")

    def attribute(self, node: ast.Attribute) -> Expr:
        base = self.visit(node.value)
        known: dict[str, Sort] = {}
        if base.sort is Sort.TENSOR:
            names = ("dtype",) if self.scope.elementwise else TENSOR_ATTRIBUTES
            known = dict.fromkeys(names, Sort.PLAIN)
        elif base.sort is Sort.RESULTS:
            op = next(expr.op for expr in base.walk() if isinstance(expr, OpCall))
            known = {result.name: result.sort for result in op.results}
        elif base.sort is Sort.PLAIN and base.form is not Form.CONST and node.attr[0] != "_":
            known = {node.attr: Sort.PLAIN}
        if node.attr not in known:
            raise unknown(self.parsed.at(node), "attribute", node.attr, known)
        return base.attribute(node.attr, known[node.attr])

    def subscript(self, node: ast.Subscript) -> Expr:
        base = self.visit(node.value)
        can_slice = self.scope.allow_ops and not self.scope.elementwise
        if base.sort is Sort.TENSOR and can_slice and self.scope.space.has_standard_ops:
            parts = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
            return Expr(Form.SUBSCRIPT, "", (base, *map(self._part, parts)), Sort.TENSOR)
        if base.sort not in (Sort.PLAIN, Sort.TENSORS) or base.form is Form.CONST:
            raise self.parsed.error(node, f"cannot index {base.sort.value}")
        if isinstance(node.slice, ast.Slice):
            return item_of(base, self._part(node.slice), base.sort)
        return self.item_at(base, node.slice)

    def item_at(self, items: Expr, index: ast.expr) -> Expr:
        return item_of(
            items, self.plain(index), Sort.TENSOR if items.sort is Sort.TENSORS else Sort.PLAIN
        )

    def _part(self, node: ast.expr) -> Expr:
        if isinstance(node, ast.Slice):
            ends = [
                self.plain(e) if e else const(None) for e in (node.lower, node.upper, node.step)
            ]
            return Expr(Form.SLICE, "", tuple(ends))
        if isinstance(node, ast.Constant) and node.value is ...:
            return Expr(Form.SLICE)
        part = self.visit(node)
        if part.sort is not Sort.PLAIN or part.form is Form.LIST:
            message = "a tensor is indexed by integers and slices; `gather` takes a tensor of them"
            raise self.parsed.error(node, message)
        return part

    def operator(self, node: ast.expr, op: ast.AST, args: list[Expr]) -> Expr:
        if type(op) not in OPERATORS:
            raise self.parsed.error(node, "a formula cannot hold this operator")
        symbol, method = OPERATORS[type(op)]
        if symbol in ("is", "is not"):
            if not is_none(args[1]):
                raise self.parsed.error(node, f"`{symbol}` only compares with None")
            return operator(symbol, *args)
        operators.check_words(self.parsed, node, symbol, args, self.scope.space)
        if symbol in BIT_OPERATORS:
            operators.check_bits(self.parsed, node, symbol, args)
        if all(arg.sort is Sort.PLAIN for arg in args):
            if len(args) == 1 and symbol == "-" and (number := number_of(args[0])) is not None:
                return const(-number)
            # Python's `~True` is -2, which is true as well.
            return operator("not" if symbol == "~" and is_truth(args[0]) else symbol, *args)
        if method is None:
            hint = "; use &, | and ~" if symbol in ("and", "or", "not") else ""
            raise self.parsed.error(node, f"`{symbol}` does not apply to tensors{hint}")

        def call(name: str, operands: Sequence[Expr]) -> Expr:
            return self.call(node, name, [calls.Argument("", each, node) for each in operands])

        if symbol in BIT_OPERATORS:
            return operators.bit_operation(method, args, call, self.scope.elementwise)
        return call(method, args)

    def comparison(self, node: ast.Compare) -> Expr:
        operators.check_grouping(self.parsed, node, self.visit)
        terms = [self.visit(term) for term in (node.left, *node.comparators)]
        pairs = [self.operator(node, op, terms[i : i + 2]) for i, op in enumerate(node.ops)]
        if all(pair.sort is Sort.PLAIN for pair in pairs):
            return operator("and", *pairs) if len(pairs) > 1 else pairs[0]
        return reduce(lambda a, b: self.operator(node, ast.BitAnd(), [a, b]), pairs)

    def choice(self, node: ast.IfExp) -> Expr:
        test, arms = self.plain(node.test), [self.visit(node.body), self.visit(node.orelse)]
        sorts = {arm.sort for arm in arms if not is_none(arm)}
        if sorts == {Sort.TENSOR, Sort.PLAIN} and (dtype := self.scope.dtype):
            wrap = self.scope.elementwise
            arms = [a if a.sort is Sort.TENSOR else calls.as_tensor(a, dtype, wrap) for a in arms]
            sorts = {Sort.TENSOR}
        if len(sorts) > 1:
            found = " and ".join(arm.sort.value for arm in arms)
            raise self.parsed.error(node, f"the two sides of `if` are {found}")
        return Expr(Form.CHOICE, "", (test, *arms), sorts.pop() if sorts else Sort.PLAIN)

    def call(self, node: ast.expr, name: str, given: list[calls.Argument[Expr]]) -> Expr:
        scope, space = self.scope, self.scope.space
        args, names = tuple(a.expr for a in given), tuple(a.keyword for a in given)
        site = calls.Site(self.parsed, node, name, given)
        is_plain = all(arg.sort is Sort.PLAIN for arg in args)
        if name in BUILTINS and (is_plain or (name == "len" and args[0].sort is Sort.TENSORS)):
            site.check_count(*BUILTINS[name])
            return Expr(Form.BUILTIN, name, args)
        is_own = name in space.ops or name in space.functions or name in space.builder_methods
        if name in LIMITS and is_plain and not is_own:
            site.check_count(1, 1)
            return Expr(Form.BUILTIN, name, args)
        if name == "cast" and not scope.elementwise and name not in space.ops | space.functions:
            name = "convert_to"
        if name in space.broken:
            raise FollowOnError
        op = (scope.inherited if name == scope.own else space).ops.get(name)
        if name in space.functions and name not in space.ops:
            return Expr(Form.FUNCTION, space.functions[name].path, args, keywords=names)
        if not scope.allow_ops:
            raise self._cannot_build(node, name, is_op=op is not None, is_plain=is_plain)
        if op is not None and (op.has_compute or not scope.elementwise):
            return site.op_call(op, scope.dtype, scope.elementwise)
        if scope.elementwise and name in PRIMITIVES:
            site.check_count(PRIMITIVES[name], PRIMITIVES[name])
            return Expr(Form.PRIMITIVE, name, args, Sort.TENSOR)
        if op is not None:
            message = f"{name} is not element-wise, so `compute` cannot use it; use `lower`"
            raise self.parsed.error(node, message)
        if name == scope.own:
            raise self.parsed.error(node, f"a lowering cycle: {name} is defined by itself")
        if not scope.elementwise and (name in space.builder_methods or name == "scalar"):
            return Expr(Form.METHOD, name, args, Sort.TENSOR, names)
        raise self._cannot_call(node, name)

    def _cannot_build(self, node: ast.expr, name: str, *, is_op: bool, is_plain: bool) -> SpecError:
        """The error for a call where only shapes, types and members are known."""
        if not is_op and name not in PRIMITIVES:
            known = [*BUILTINS, *self.scope.space.functions]
            return unknown(self.parsed.at(node), "function", name, known)
        message = f"{name} builds a tensor, but only shapes, types and members are known here"
        if not is_plain:
            message += (
                "; elements are not: use `.shape` or `.dtype`, say in `domain: [low, high]`"
                " where an input's elements lie, or raise RunError in a kernel"
            )
        return self.parsed.error(node, message)

    def _cannot_call(self, node: ast.expr, name: str) -> SpecError:
        """The error for a name that is nothing which a formula can call on these arguments."""
        if name in BUILTINS:
            hint = f"; use {name}imum" if name in ("min", "max") else ""
            return self.parsed.error(node, f"{name} does not apply to tensors{hint}")
        if name in FOREIGN_NAMES:
            message = f"unknown function {name!r}; did you mean {FOREIGN_NAMES[name]!r}?"
            return self.parsed.error(node, message)
        space, primitives = self.scope.space, PRIMITIVES if self.scope.elementwise else ()
        known = [*space.ops, *space.functions, *BUILTINS, *primitives]
        return unknown(self.parsed.at(node), "function", name, known)
