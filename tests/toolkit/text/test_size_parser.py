"""Size expressions and guards, held to what Python makes of the same text."""

import random

import pytest

import nodegen_runtime as rt
from nodegen_toolkit.text.size_parser import parse_guard, parse_size

DIMS = {"a": rt.Dim("a", example=7), "max": rt.Dim("max", 9, min=1, example=3)}


def expression(rng, depth):
    if not depth:
        return rng.choice(["a", "max", "1", "2", "7", "-3", "-a"])
    left, right = (expression(rng, rng.randrange(depth)) for _ in range(2))
    forms = ["{} + {}", "{}-{}", "{} * {}", "({}) // max", "{} // 3", "-({})", "min({}, {})"]
    return rng.choice([*forms, "max({},{})"]).format(left, right)


def in_python(text, a, m):
    return eval(text.replace("max(", "larger("), {"a": a, "max": m, "larger": max})


def test_random_sizes_have_pythons_value_and_read_back_as_they_print():
    rng = random.Random(0)
    for _ in range(300):
        text = expression(rng, 4)
        size = parse_size(text, DIMS.__getitem__)
        for a, m in [(0, 1), (5, 9), (100, 4)]:
            found = size.at({"a": a, "max": m}) if isinstance(size, rt.Size) else size
            assert found == in_python(text, a, m), text
        assert str(parse_size(str(size), DIMS.__getitem__)) == str(size), text


@pytest.mark.parametrize("relation", ["==", "!=", ">=", ">", "<=", "<"])
def test_a_guard_holds_where_python_says_so(relation):
    text = f"a + 1 {relation} 2 * max"
    guard = parse_guard(text, DIMS.__getitem__)
    assert parse_guard(str(guard), DIMS.__getitem__) == guard
    for a in range(10):
        assert guard.holds({"a": a, "max": 3}) == in_python(text, a, 3)


@pytest.mark.parametrize(
    "text, message",
    [
        ("", "expected a number or the name of a dim, found its end"),
        ("a / 2", r"expected \+, -, \* or //, found '/'"),
        ("a ** 2", r"found '\*'"),
        ("a.real", "found '.'"),
        ("(a", r"expected '\)'"),
        ("min(a)", "expected ','"),
        ("a // 0", "divides by 0"),
        ("1 // (a - 7)", "divides by 0"),
        ("9" * 30, "limit of 64 bits"),
        ("*".join("a" * 1000), "limit of 64 bits"),
        ("(" * 65 + "a" + ")" * 65, "limit of 64 levels"),
        ("a" + " + a" * 1000, "limit of 4,000 characters"),
        ("*".join(["(a // 7 + max // 3 + min(a, 1) + min(a, 0 + max) - 5)"] * 9), "256 terms"),
    ],
    ids=range(13),
)
def test_bad_sizes(text, message):
    with pytest.raises(rt.GraphError, match=message) as caught:
        parse_size(text, DIMS.__getitem__)
    assert len(str(caught.value)) < 200
