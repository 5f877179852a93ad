"""Reads a scalar as the type that the schema asks for, in the spellings that people use."""

import math
import re
from decimal import Decimal

from nodegen.diagnostics import SpecError
from nodegen.spec.tree import Text, Tree

_BOOLS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_DECIMAL = re.compile(r"[-+]?(\d[\d_]*\.?[\d_]*|\.\d[\d_]*)(e[-+]?\d{1,4})?", re.ASCII)
_BASED = re.compile(r"[-+]?0(x(_?[0-9a-f])+|o(_?[0-7])+|b(_?[01])+)")
_SPECIAL = re.compile(r"[-+]?\.?(inf|infinity|nan)")


def as_text(tree: Tree, expected: str = "text") -> Text:
    if not isinstance(tree, Text):
        found = "a list" if isinstance(tree, list) else "a mapping"
        raise SpecError(tree.at, f"expected {expected}, found {found}; quote it if it is text")
    return tree


def as_bool(tree: Tree) -> bool:
    text = as_text(tree, "true or false")
    if text.value.strip().lower() not in _BOOLS:
        raise SpecError(text.at, f"expected true or false, found {text.value!r}")
    return _BOOLS[text.value.strip().lower()]


def as_number(tree: Tree) -> int | float:
    """An int if it is spelt as one, else a float."""
    text = as_text(tree, "a number")
    word = text.value.strip().lower().replace("\N{MINUS SIGN}", "-")
    if len(word) > 300:
        raise SpecError(text.at, "this number is past the limit of 300 characters")
    if _BASED.fullmatch(word) and len(word) < 80:
        return int(word, 0)
    if _SPECIAL.fullmatch(word):
        return float(word.replace(".", ""))
    if not _DECIMAL.fullmatch(word):
        hint = "; use a decimal point and no separators" if "," in word else ""
        raise SpecError(text.at, f"expected a number, found {text.value!r}{hint}")
    word = word.replace("_", "")
    if "." in word or "e" in word:
        if math.isinf(float(word)):
            raise SpecError(text.at, f"{text.value} is too large for a float; infinity is .inf")
        return float(word)
    digits = word.lstrip("+-")
    if digits[0] == "0" and int(digits) > 7:
        raise SpecError(text.at, f"{text.value} may be octal or decimal; drop the leading zero")
    return int(word)


def as_int(tree: Tree) -> int:
    number, text = as_number(tree), as_text(tree)
    if isinstance(number, float):
        if not number.is_integer():
            raise SpecError(text.at, f"expected an integer, found {text.value!r}")
        number = int(Decimal(repr(number)))
    if not -(1 << 63) <= number < 1 << 63:
        raise SpecError(text.at, f"{text.value} does not fit in 64 bits")
    return number


def as_datum(tree: Tree) -> bool | int | float:
    """An element of an example's tensor."""
    is_bool = as_text(tree).value.strip().lower() in _BOOLS
    return as_bool(tree) if is_bool else as_number(tree)
