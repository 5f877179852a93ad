"""Integers at the ends of their 64 bits, and other corners of an instruction's formulas."""

from itertools import product

import numpy as np
import pytest
import yaml

from described_devices import isa_of, word
from nodegen_toolkit import targets

TOP = 2**64 - 1
FORMULAS = [
    *("x >> 60", "x > s", "s >= x", "x == ALL", "x < y", "min(x, y) >> 1", "max(x, s) // 3"),
    *("x % 1000", "(x & y) >> 63", "(x if s else y) > 5", "x + s", "x * 0.5 > 1e18"),
]
SOURCES = {
    "Field": {"x": "a", "y": "b"},
    "Register": {"x": "saved[0]", "y": "saved[1]"},
    "Element": {"x": "host(uint64)[20]", "y": "host(uint64)[21]"},
}
OTHERS = {
    "Save": {"sets": {"saved[0]": "a", "saved[1]": "b"}},
    "Bump": {"sets": {"saved[a]": "saved[a] + 1", "saved[b]": "s"}},
    "Divide": {"does": "host(int8)[0] = 7 // s"},
    "Halve": {"does": ["sum(int8)[0] = s", "host(float64)[0] = floor(sum(int8)[0] / 2)"]},
    "Index": {"does": "min[a] = 1"},
    "Copy": {"does": ["sum(int8)[clip(s, min=0, max=3)] = 2", "sum(int8)[3] <<= 3"]},
    "Add": {"does": "host(int8)[0] = min(sum(sum(int8)[3] for k in range(2)), 99)"},
    "Long": {"for": {"i": "a", "j": "i"}, "does": "host(int8)[0] = 0"},
}


@pytest.fixture(scope="module")
def isa(make_pack):
    does = [f"host(uint64)[{place}] = {formula}" for place, formula in enumerate(FORMULAS)]
    instrs = {name: {"let": lets, "does": does} for name, lets in SOURCES.items()} | OTHERS
    spec = {
        "device": "wide",
        "params": {"ALL": hex(TOP)},
        "memories": {"min": {"entry": "int32[4]", "depth": 2}, "sum": {"bytes": 8}},
        "registers": {"saved": "uint64[2]"},
        "formats": {"f": {"bits": 144, "pack": {"op": 8, "a": 64, "b": 64}}},
        "instrs": {
            name: {"format": "f", "fixed": {"op": op}, **entry}
            for op, (name, entry) in enumerate(instrs.items())
        },
    }
    spec["formats"]["f"]["pack"]["s"] = {"width": 8, "type": "signed"}
    return isa_of(make_pack, "wide", yaml.safe_dump(spec, sort_keys=False))


@pytest.fixture(params=["c", "numpy"])
def run(isa, request):
    def run(code, host=bytes(176)):
        simulator = targets.Simulator(isa, {"host": host}, engine=request.param)
        simulator.run(code)
        return simulator.memories["host"].view(np.uint64).tolist()

    return run


@pytest.mark.parametrize("kind", SOURCES)
def test_the_top_bit_of_a_uint64_is_no_sign(isa, run, kind):
    for x, y, s in product([0, 7, 2**63, TOP], [3, 2**63 + 5], [-4, 0, 9]):
        code = word(isa, "Save", a=x, b=y) + word(isa, kind, a=x, b=y, s=s)
        expected = [eval(each, {"x": x, "y": y, "s": s, "ALL": TOP}) % 2**64 for each in FORMULAS]
        assert run(code, np.uint64([0] * 20 + [x, y]).tobytes())[: len(FORMULAS)] == expected


def test_of_two_settings_of_one_register_the_later_wins(isa, run):
    code = word(isa, "Save", a=3, b=4) + word(isa, "Bump", s=50) + word(isa, "Register")
    assert run(code)[FORMULAS.index("x + s")] == 50


def test_a_slash_divides_elements_as_python_does(isa, run):
    assert run(word(isa, "Halve", s=-7))[0] == np.float64(-4).view(np.uint64)


def test_memories_and_instructions_may_have_the_names_of_others(isa, run):
    assert run(word(isa, "Copy", s=9) + word(isa, "Add"))[0] == 32


@pytest.mark.parametrize(
    ("kind", "fields", "message"),
    [
        ("Divide", {}, "it divides by zero"),
        ("Index", {"a": 2**60}, f"the index {2**60} lies outside min"),
        ("Long", {"a": 4 * 10**9}, "past the limit of 2"),
    ],
)
def test_numbers_that_mean_nothing_are_refused(isa, run, kind, fields, message):
    with pytest.raises(targets.StreamError, match=message):
        run(word(isa, kind, **fields))
