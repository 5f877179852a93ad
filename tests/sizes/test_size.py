"""Sizes against plain integers."""

import itertools
import operator
import pickle
import random
from collections import ChainMap, Counter
from contextlib import nullcontext
from decimal import Decimal
from fractions import Fraction
from types import MappingProxyType

import numpy as np
import pytest

import nodegen_runtime as rt
from nodegen_runtime.errors import NeedsIntegerError
from nodegen_runtime.sizes.guards import Building, Recording
from nodegen_runtime.sizes.holders import resolved
from nodegen_runtime.sizes.size import bounds_of
from nodegen_runtime.standard import larger, smaller

N, M = rt.Dim("n", max=6, example=4), rt.Dim("m", min=1, max=5, example=2)
ALL_SIZES = [{"n": n, "m": m} for n, m in itertools.product(range(7), range(1, 6))]
OPERATIONS = [
    (operator.add, operator.add),
    (operator.sub, operator.sub),
    (operator.mul, operator.mul),
    (larger, max),
    (smaller, min),
]


def expression(seed, n, m, *, is_plain):
    draw = random.Random(seed)

    def build(depth):
        if depth == 0:
            return draw.choice([n, m, n, m, -3, 1, 2, 5])
        if draw.random() < 0.3:
            divide = draw.choice([operator.floordiv, operator.mod])
            return divide(build(depth - 1), draw.choice([2, 3, 4, -2, m]))
        return draw.choice(OPERATIONS)[is_plain](build(depth - 1), build(draw.randrange(depth)))

    return build(3)


def test_random_expressions_have_the_values_bounds_and_guards_of_plain_integers():
    for seed in range(300):
        size = expression(seed, N, M, is_plain=False)
        values = [expression(seed, **sizes, is_plain=True) for sizes in ALL_SIZES]
        assert [resolved(size, sizes) for sizes in ALL_SIZES] == values, size
        low, high = bounds_of(size)
        assert low <= min(values) and max(values) <= high, size
        assert pickle.loads(pickle.dumps(size)) == size
        for compare in (operator.eq, operator.lt, operator.ge):
            with Recording() as recording:
                answer = compare(size, 3)
            for sizes, value in zip(ALL_SIZES, values, strict=True):
                holds = all(guard.holds(sizes) for guard in recording.guards)
                assert holds == (compare(value, 3) == answer), (size, compare, sizes)


def test_long_chains_of_maxima_and_minima_have_the_values_and_bounds_of_plain_integers():
    def chain(seed, size, other, choices):
        draw = random.Random(seed)
        for _ in range(7):
            inner = draw.choice(choices)(size + draw.randint(-3, 3), draw.choice([0, 2, other]))
            size = draw.choice([size - inner, inner + other, inner, other - inner])
        return size

    for seed in range(200):
        size = chain(seed, N, M, [larger, smaller])
        values = [chain(seed, *sizes.values(), [max, min]) for sizes in ALL_SIZES]
        assert [resolved(size, sizes) for sizes in ALL_SIZES] == values, size
        assert bounds_of(size)[0] <= min(values) and max(values) <= bounds_of(size)[1], size


@pytest.mark.parametrize(
    ("size", "text"),
    [
        ((N + 1) * (N - 1) - N * N, "-1"),
        (N * M * 6 // (2 * M), "3 * n"),
        (((N + 1) // 2 + 1) // 2, "(n + 3) // 4"),
        (smaller(N, 6), "n"),
        (larger(N - smaller(N, 3), 0), "-min(n, 3) + n"),
    ],
)
def test_expressions_are_simplified(size, text):
    assert str(size) == text


def test_outside_a_compilation_nothing_is_taken_for_granted():
    assert not isinstance(N, int) and N != 4 and N <= 6
    with pytest.raises(rt.GraphError, match="whether n >= 3 depends on the sizes of a run"):
        bool(N >= 3)
    with pytest.raises(rt.GraphError, match="the size n varies"):
        range(N)


def test_numpy_numbers_leave_a_size_symbolic():
    assert str(np.int64(2) * N + np.uint8(1)) == "2 * n + 1"


@pytest.mark.parametrize(
    "function",
    [
        lambda n: n <= np.uint8(3),
        lambda n: n > np.uint64(3),
        lambda n: n <= 3.5,
        lambda n: n > -np.inf,
        lambda n: pow(n, 2, 5),
        lambda n: round(n + 12, -1),
    ],
)
def test_a_size_answers_as_an_integer_does_wherever_its_guards_hold(function):
    with Recording() as recording:
        answer = function(N)
    admitted = [sizes for sizes in ALL_SIZES if all(g.holds(sizes) for g in recording.guards)]
    assert {"n": N.example, "m": 1} in admitted
    for sizes in admitted:
        assert resolved(answer, sizes) == function(sizes["n"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"name": "a b"}, "an ASCII identifier"),
        ({"name": "n", "max": -1}, "`max` is an integer, at least 0, found -1"),
        ({"name": "n", "max": 2.5}, "found 2.5"),
        ({"name": "n", "max": 4, "example": 5}, "`example` is an integer, from 0 to 4"),
    ],
)
def test_a_bad_dim(arguments, message):
    with pytest.raises(rt.GraphError, match=message):
        rt.Dim(**arguments)


AS_INTEGERS = [
    lambda n: n in np.array([2, 3]),
    lambda n: n in np.float32([2, 3]).flat,
    lambda n: n == Fraction(2),
    lambda n: n == Decimal(2),
    lambda n: (n << 1, 1 << n, n >> 1, 64 >> n, n & 3, 1 | n, n ^ 1, ~n),
    lambda n: (2**n, divmod(9, n), 1 / n, n / 8, n / n),
    lambda n: (n.bit_length(), n.numerator, f"{n:03d}"),
    lambda n: np.sqrt(n),
    lambda n: np.exp(np.arange(n)).tolist(),
    lambda n: (np.array([n, 1]).dtype, np.array([n, 1]).tolist()),
]


@pytest.mark.parametrize("function", AS_INTEGERS)
@pytest.mark.parametrize("example", [2, 4])
def test_code_for_integers_leaves_guards_under_which_its_answer_holds(function, example):
    with Recording() as recording:
        answer = function(rt.Dim("n", example=example))
    admitted = [n for n in range(7) if all(guard.holds({"n": n}) for guard in recording.guards)]
    assert example in admitted and all(function(n) == answer for n in admitted)


@pytest.mark.parametrize(
    "look_up",
    [
        lambda n: {4: "four"}.get(n),
        lambda n: ChainMap({2: "two"}).get(n),
        lambda n: MappingProxyType({2: "two"}).get(n),
        lambda n: Counter([2, 2])[n],
        lambda n: len({n, 2}),
        lambda n: (n, 1) in {(2, 1)},
    ],
)
@pytest.mark.parametrize("block", [nullcontext, Recording, Building])
def test_a_size_is_never_a_key(look_up, block):
    with block(), pytest.raises(NeedsIntegerError, match=r"n \+ 1 varies, so it cannot be hashed"):
        look_up(N + 1)


def test_a_type_is_a_key_unless_it_may_equal_one_with_numbers():
    table = {rt.TensorType("bool", [N + 1]): "varies", rt.TensorType("bool", [5]): "fixed"}
    assert table[rt.TensorType("bool", [1 + N])] == "varies"
    with Recording():
        assert table[rt.TensorType("bool", [5])] == "fixed"
        with pytest.raises(NeedsIntegerError):
            table.get(rt.TensorType("bool", [N + 1]))


def test_outside_a_compilation_numpy_multiplies_sizes_symbolically():
    assert str(np.prod((N, 2))) == "2 * n"
