import time

import numpy as np
import pytest

import nodegen_runtime as rt
from helpers import new_builder, run
from op_checks import normal


def call(g, name, *arguments, **text):
    pair = rt.TensorType("float64", (2,))
    return g.external_function_call(arguments, result_type=pair, function_name=name, **text)


def profile(*batches, bins=4):
    g = new_builder()
    x = g.placeholder("x", "float32", (len(batches[0]),))
    state = g.placeholder("histogram", "float32", (bins,)), g.placeholder("limits", "float32", (2,))
    g.quantization_profile(x, *state)
    program, bindings = rt.compile(g.function), rt.Bindings()
    bindings.allocate(g.function)
    for batch in batches:
        program.run({"x": np.float32(batch)}, bindings)
    return bindings["histogram"].tolist(), bindings["limits"].tolist()


def test_profile_accumulates_over_runs():
    wide, narrow = np.float32(normal(200) * 3 + 20), np.float32(normal(200, seed=1) + 20)
    counts, edges = np.histogram(np.append(wide, narrow), 7)
    assert profile(wide, narrow, bins=7) == (counts.tolist(), [edges[0], edges[-1]])


def test_profile_spreads_old_counts_when_the_range_grows():
    # The old bins of width 1 hold 2, 0, 1, 1. The new ones are 1.5 wide.
    assert profile([0, 0.5, 2.5, 4], [6, 6, 6, 6]) == ([2, 1, 1, 4], [0, 6])
    # Half of the old bin from 1 to 2 goes to each side.
    assert profile([0, 1.9, 1.9, 4], [6, 6, 6, 6]) == ([2, 1, 1, 4], [0, 6])


def test_profile_of_equal_or_non_finite_elements():
    assert profile([3, 3]) == ([2, 0, 0, 0], [3, 3])
    assert profile([3, 3], [0, 5]) == ([1, 0, 2, 1], [0, 5])
    assert profile([np.nan, np.inf], [2, -np.inf], [np.nan, 6]) == ([1, 0, 0, 1], [2, 6])


def test_trace_events_bracket_a_call():
    g = new_builder()
    times = g.placeholder("times", "int64", (3,))
    g.trace_event(times, 0)
    call(g, "wait")
    g.trace_event(times, 2)
    program = rt.compile(g.function, externals={"wait": lambda: time.sleep(0.002) or np.zeros(2)})
    bindings = rt.Bindings({"times": np.full(3, -1)})
    before = time.monotonic_ns() // 1000
    program.run({}, bindings)
    start, untouched, end = bindings["times"]
    assert before <= start <= end - 2000 <= time.monotonic_ns() // 1000 - 2000
    assert untouched == -1
    with pytest.raises(rt.GraphError, match="index < n"):
        g.trace_event(times, 3)


def test_equal_external_calls_all_happen_in_order_on_copies():
    seen = []

    def record(a, b):
        seen.append(a)
        a += b * len(seen)
        return a

    def build(g, x):
        return [call(g, "record", x, x), call(g, "record", x, x), g.neg(x)]

    results = run(build, [1.0, 2.0], externals={"record": record})
    assert np.array(results).tolist() == [[2, 4], [3, 6], [-1, -2]]
    assert np.array(seen).tolist() == [[2, 4], [3, 6]]


def test_arguments_may_differ_in_type():
    found = run(lambda g, *x: call(g, "take", *x), [4.0, 5, 6], [2, 0], externals={"take": np.take})
    assert found.tolist() == [6, 4]


@pytest.mark.parametrize(
    ("externals", "error", "message"),
    [
        ({}, rt.CompileError, "no function is named 'scale'.*externals="),
        ({"scales": abs}, rt.CompileError, "did you mean 'scales'"),
        ({"scale": "abs"}, rt.CompileError, "callable"),
        ({"scale": np.float32}, rt.RunError, r"must return float64\[2\], found float32\[2\]"),
        ({"scale": list}, rt.RunError, "found a list"),
        ({"scale": lambda x: 1 / 0}, rt.RunError, "ExternalFunctionCall: ZeroDivisionError"),
    ],
)
def test_bad_externals(externals, error, message):
    def build(g, x):
        return call(g, "scale", x, implementation="def scale(x): return x", function_kind="python")

    with pytest.raises(error, match=f"(?s){message}"):
        run(build, [1.0, 2.0], externals=externals)
