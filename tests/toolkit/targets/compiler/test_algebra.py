"""The normal form keeps the value of drawn terms, and its ranges hold."""

import numpy as np
import pytest

from nodegen_runtime.formulas.numpy_primitives import numpy_function
from nodegen_runtime.formulas.terms import TRUTH, Terms
from nodegen_toolkit.targets.compiler.formulas.algebra import WRAP, Algebra

DTYPES = [np.dtype(each) for each in ("int8", "uint8", "int16", "int32", "int64", "float32")]
BINARY = ["add", "sub", "mul", "minimum", "maximum", "div"]
ON_BITS = ["right_shift", "left_shift", "bitwise_and", "bitwise_xor", "floor_div"]
NUMBERS = [0, 1, -1, 3, 127, -128, 100]


def drawn(random, terms, dtype, depth):
    kind = random.integers(6) if depth else random.integers(2)
    if kind == 0:
        return terms.input(DTYPES.index(dtype), dtype)
    if kind == 1:
        return terms.constant(random.choice(NUMBERS), dtype)
    if kind == 2:
        return terms.cast(drawn(random, terms, DTYPES[random.integers(6)], depth - 1), dtype)
    sides = [drawn(random, terms, dtype, depth - 1) for _ in range(2)]
    if kind == 3:
        test = terms.apply(random.choice(["lt", "ge"]), *sides)
        return terms.apply("where", test, *random.permutation(sides))
    return terms.apply(random.choice(BINARY + ON_BITS * (dtype.kind != "f")), *sides)


def value_of(root, inputs):
    found = {}
    for term in root.ordered():
        given = [found[each] for each in term.arguments]
        if term.kind in ("input", "constant"):
            value = inputs[term.detail] if term.kind == "input" else term.detail
        elif term.kind == WRAP:
            value = given[0].astype(term.detail)
        else:
            value = numpy_function(term.kind, term.dtype)(*given)
        found[term] = np.asarray(value).astype(term.dtype)
    return found[root]


@pytest.mark.parametrize("seed", range(4))
def test_a_term_keeps_its_value_and_stays_in_its_range(seed):
    random = np.random.default_rng(seed)
    inputs = [random.integers(-(2**63), 2**63, 200).astype(each) for each in DTYPES[:-1]]
    inputs.append(random.choice([np.nan, np.inf, -np.inf, 0, 0.5, -300.7, 1e12], 200).astype("f4"))
    for each in inputs[:-1]:
        each[:50] = random.choice([np.iinfo(each.dtype).min, np.iinfo(each.dtype).max, 0, 1], 50)
    for _ in range(400):
        terms, algebra = Terms(), Algebra(1)
        root = drawn(random, terms, DTYPES[random.integers(6)], 4)
        leaves = {terms.input(n, each): algebra.leaf(n, each) for n, each in enumerate(DTYPES)}
        with np.errstate(all="ignore"):
            normal = algebra.normal(root, leaves)
            expected, found = np.broadcast_arrays(value_of(root, inputs), value_of(normal, inputs))
        np.testing.assert_array_equal(found, expected)
        low, high = algebra.range(normal)
        assert normal.dtype != TRUTH and not ((found < low) | (found > high)).any()
