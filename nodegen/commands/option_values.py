"""Turns the words that follow a flag into values, or says what was expected in their place."""

from argparse import ArgumentTypeError
from collections.abc import Callable


def names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def shape(text: str) -> tuple[str, list[int]]:
    name, _, sizes = text.rpartition("=")
    parts = [part.strip() for part in sizes.split(",") if part]
    if not name or not all(part.isdecimal() for part in parts):
        raise ArgumentTypeError(f"expected NAME=SIZE or NAME=SIZE,SIZE,..., found {text!r}")
    return name, list(map(int, parts))


def bound(text: str) -> tuple[str, tuple[int, int]]:
    name, _, sizes = text.rpartition("=")
    least, _, greatest = (part.strip() for part in sizes.rpartition(".."))
    least = least or "0"
    if not (name and least.isdecimal() and greatest.isdecimal() and int(least) <= int(greatest)):
        raise ArgumentTypeError(f"expected NAME=MAX or NAME=MIN..MAX, found {text!r}")
    if int(greatest) >= 2**31:
        raise ArgumentTypeError(f"expected a bound below 2^31, found {text!r}")
    return name, (int(least), int(greatest))


def tolerance(text: str) -> float:
    try:
        if 0 <= float(text) < 1:
            return float(text)
    except ValueError:
        pass
    raise ArgumentTypeError(f"expected a number from 0 to below 1, found {text!r}")


def share(text: str) -> float:
    """A number between 0 and 1, which may be written as a percentage."""
    try:
        number = float(text.strip().removesuffix("%")) / (100 if "%" in text else 1)
        if 0 < number < 1:
            return number
    except ValueError:
        pass
    raise ArgumentTypeError(f"expected a share such as 0.02 or 2%, found {text!r}")


def at_least(least: int) -> Callable[[str], int]:
    # Argparse shows this function's name when a word is no number.
    def integer(text: str) -> int:
        if int(text) < least:
            raise ArgumentTypeError(f"expected {least} or more, found {text}")
        return int(text)

    return integer
