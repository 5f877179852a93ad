"""The parsed form of a formula. It says what is computed, and nothing of how it is printed."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any


class Sort(Enum):
    """What an expression stands for. The values are used in messages."""

    TENSOR = "a tensor"
    TENSORS = "a list of tensors"
    RESULTS = "several named results"
    PLAIN = "a number or other constant"


class Form(Enum):
    """The meaning of `Expr.head` and `Expr.args`."""

    CONST = auto()  # head: the value
    DEFAULT = auto()  # head: the MemberDef whose default it is
    FIELD = auto()  # head: an input, result, operand or member
    BOUND = auto()  # head: a name of the signature
    VARIABLE = auto()  # head: a name that a pattern binds; args: the pattern it names, if any
    LET = auto()  # head: a name for args[0], which is computed once
    LIST = auto()
    STAR = auto()
    ATTRIBUTE = auto()  # head: the attribute of args[0]
    INDEX = auto()
    SLICE = auto()
    OPERATOR = auto()  # head: Python's symbol, applied to plain values
    CHOICE = auto()  # args: condition, then, otherwise
    BUILTIN = auto()  # head: a function of the language on plain values
    FUNCTION = auto()  # head: the dotted name of a user's function
    OP = auto()  # head: a NodeDef; `names` has the parameter of each argument
    METHOD = auto()  # head: a builder method that is no op
    PRIMITIVE = auto()  # head: an element-wise function that every target has


@dataclass(frozen=True, eq=False)
class Expr:
    """`names` holds the keyword of each argument, or "". `size` counts the unshared tree."""

    form: Form
    head: Any = None
    args: tuple[Expr, ...] = ()
    sort: Sort = Sort.PLAIN
    names: tuple[str, ...] = ()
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

    def attribute(self, name: str, sort: Sort = Sort.PLAIN) -> Expr:
        return Expr(Form.ATTRIBUTE, name, (self,), sort)


def const(value: Any) -> Expr:
    return Expr(Form.CONST, value)


def operator(symbol: str, *args: Expr) -> Expr:
    return Expr(Form.OPERATOR, symbol, args)


def builtin(name: str, *args: Expr) -> Expr:
    return Expr(Form.BUILTIN, name, args)
