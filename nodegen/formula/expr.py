"""The parsed form of a formula. It says what is computed, and nothing of how it is printed."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import TypeAlias

Constant: TypeAlias = bool | int | float | str | None


class Sort(Enum):
    """What an expression stands for. The values are used in messages."""

    TENSOR = "a tensor"
    TENSORS = "a list of tensors"
    RESULTS = "several named results"
    PLAIN = "a number or other constant"


class Form(Enum):
    """The meaning of `Expr.name` and `Expr.args`."""

    CONST = auto()  # a Const
    DEFAULT = auto()  # a model.Default
    OP = auto()  # a model.OpCall
    FIELD = auto()  # name: an input, result, operand or member
    BOUND = auto()  # name: a name of the signature
    VARIABLE = auto()  # name: what a pattern binds; args: the pattern it names, if any
    LET = auto()  # name: a name for args[0], which is computed once
    LIST = auto()
    STAR = auto()
    ATTRIBUTE = auto()  # name: the attribute of args[0]
    INDEX = auto()
    SLICE = auto()  # args: start, stop and step, or none for `...`
    SUBSCRIPT = auto()  # args: a whole tensor, and what stands between its brackets
    COMPREHENSION = auto()  # args: the item, and a CLAUSE for each `for`
    CLAUSE = auto()  # args: an ITEM or a LIST of them, what they run over, and conditions
    ITEM = auto()  # name: a variable of a comprehension
    OPERATOR = auto()  # name: Python's symbol, applied to plain values
    CHOICE = auto()  # args: condition, then, otherwise
    BUILTIN = auto()  # name: a function of the language on plain values
    FUNCTION = auto()  # name: the dotted name of a user's function
    METHOD = auto()  # name: a builder method that is no op
    RUNTIME = auto()  # name: a function of the runtime that takes the builder first
    PRIMITIVE = auto()  # name: a method of the `prims` that a formula on elements is given


@dataclass(frozen=True, eq=False)
class Expr:
    """A part of a formula. `form` says what its name and arguments mean.

    `keywords` holds the keyword of each argument, or "". `size` counts its parts, with those that
    are shared counted at each use. A name may know its `dtypes`, if it stands for a tensor or a
    number, or its `cases`, if it stands for an enum or an element type.
    """

    form: Form
    name: str = ""
    args: tuple[Expr, ...] = ()
    sort: Sort = Sort.PLAIN
    keywords: tuple[str, ...] = ()
    dtypes: tuple[str, ...] = ()
    cases: tuple[str, ...] = ()
    depth: int = field(init=False)
    size: int = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "depth", 1 + max((arg.depth for arg in self.args), default=0))
        object.__setattr__(self, "size", 1 + sum(arg.size for arg in self.args))

    def walk(self) -> Iterator[Expr]:
        """This expression and each one inside it, once."""
        seen, stack = {self}, [self]
        while stack:
            yield (expr := stack.pop())
            fresh = [arg for arg in reversed(expr.args) if arg not in seen]
            seen.update(fresh)
            stack += fresh

    @property
    def certain_args(self) -> tuple[Expr, ...]:
        """The leading arguments, which are evaluated whenever the expression is."""
        if self.form is Form.COMPREHENSION:
            return ()
        is_connective = self.form is Form.OPERATOR and self.name in ("and", "or")
        return self.args[:1] if is_connective or self.form is Form.CHOICE else self.args

    def attribute(self, name: str, sort: Sort = Sort.PLAIN) -> Expr:
        return Expr(Form.ATTRIBUTE, name, (self,), sort)


@dataclass(frozen=True, eq=False, kw_only=True)
class Const(Expr):
    """A literal number, bool, string or None."""

    value: Constant


def const(value: Constant) -> Const:
    return Const(Form.CONST, value=value)


def named_value(expr: Expr) -> Expr:
    """What a `let` name stands for, and any other expression as it is."""
    return named_value(expr.args[0]) if expr.form is Form.LET else expr


def is_none(expr: Expr) -> bool:
    return isinstance(expr, Const) and expr.value is None


def number_of(expr: Expr) -> int | float | None:
    """The value of a literal number. True and False are none."""
    value = expr.value if isinstance(expr, Const) else None
    return value if isinstance(value, int | float) and not isinstance(value, bool) else None


def operator(symbol: str, *args: Expr) -> Expr:
    return Expr(Form.OPERATOR, symbol, args)


def builtin(name: str, *args: Expr) -> Expr:
    return Expr(Form.BUILTIN, name, args)


def primitive(name: str, *args: Expr) -> Expr:
    return Expr(Form.PRIMITIVE, name, args, Sort.TENSOR)


def is_primitive(expr: Expr, *names: str) -> bool:
    return expr.form is Form.PRIMITIVE and expr.name in names


def item_of(items: Expr, key: Expr | int, sort: Sort = Sort.PLAIN) -> Expr:
    return Expr(Form.INDEX, "", (items, const(key) if isinstance(key, int) else key), sort)


def between(before: int, after: int) -> Expr:
    """The slice that leaves out so many items at either end."""
    return Expr(Form.SLICE, "", (const(before or None), const(-after or None), const(None)))
