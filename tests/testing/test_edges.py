"""Wrong numbers at the edges are planted in a pack. `nodegen test` finds and reports them."""

import re
import textwrap
from importlib import import_module
from itertools import count
from random import Random
from unittest.mock import Mock

import numpy as np
import pytest

import nodegen_runtime as rt
from helpers import new_builder
from nodegen.cli import main
from nodegen.testing import CheckError, check, names, sizes, suite

SPEC = """\
backends:
  crooked: edgy_kernels.Crooked
  nameless: edgy_kernels.Nameless
bases:
  row:
    types: {T: float}
    inputs: {input: "T[n]"}
    results: {result: "T[n]"}
  total:
    types: {T: float}
    inputs: {input: "T[n, m]"}
    results: {result: "T[m]"}
nodes:
  HalfOverflow: {base: row, kernel: edgy_kernels.hypot_of_one}
  NaiveSoftplus: {base: unary, compute: log(1 + exp(input))}
  Cancels:
    base: total
    require: [n > 1]
    lower: mean(input * input, [0]) - mean(input, [0]) ** 2
  Drifts: {base: total, types: {T: [float32, float64]}, kernel: edgy_kernels.running_total}
  CancellingGradient:
    base: unary
    compute: silu(input)
    types: {T: [float32, float64]}
    gradient: {input: grad * (result + sigmoid(input) * (1 - result))}
  CancellingSpread:
    base: total
    types: {T: [float32, float64]}
    require: [n > 1]
    lower: sqrt(mean((input - mean(input, [0])) ** 2, [0]) + 1e-4)
    gradient:
      input: >-
        grad * (input - mean(input, [0])) / n
        / sqrt(abs(mean(input * input, [0]) - mean(input, [0]) ** 2) + 1e-4)
  Norm: {base: total, require: [n > 0], lower: "sqrt(sum(input * input, [0]))"}
  Unfair:
    base: binary
    commutative: true
    compute: maximum(lhs, rhs)
    gradient: {lhs: "where(lhs >= rhs, grad, 0)", rhs: "where(lhs >= rhs, 0, grad)"}
  KinkedSoftplus: {base: unary, lower: relu(input) + log1p(exp(-abs(input)))}
  Wraps:
    types: {T: int}
    inputs: {input: "T[*shape]"}
    results: {result: "float32[*shape]"}
    compute: cast(input + 1, T) * 0.5
  IgnoresActivation: {base: row, fused_activation: true, kernel: edgy_kernels.copy}
  NotExact: {base: unary, exact: true, compute: input * 0.3}

  DifferenceOfTotals:
    types: {T: [float32, float64]}
    inputs: {input: "T[n, 2]"}
    results: {result: "T[]"}
    lower: sum(input[:, 0], [0]) - sum(input[:, 1], [0])
  Attention:
    types: {T: [float32, float64]}
    inputs: {q: "T[n, d]", k: "T[m, d]", v: "T[m, e]"}
    results: {result: "T[n, e]"}
    require: [m > 0]
    lower: softmax(q @ transpose(k, [1, 0]), -1) @ v
  Fixed: {base: row, require: [n == 256], lower: input * 2}
  Tiled:
    base: total
    members: {tile: unsigned, share: float}
    require: [n % 48 == 0, 300 < m < 310, tile == 2 * n, 0.01 < share < 0.02]
    lower: sum(input, [0]) * share
  FiveAxes: {base: unary, require: "len(shape) == 5 and shape[4] == 17", lower: -input}
  Aligned:
    types: {T: [float32]}
    inputs: {a: "T[m, k]", b: "T[k, n]", c: "T[n + 8]"}
    results: {result: "T[m, n]"}
    require: m % 16 == 0 and k % 32 == 0 and n % 16 == 0 and m > 0
    lower: a @ b + sum(c, [0])
  Impossible: {base: row, require: [n < 0], lower: input}
  Halved:
    base: row
    results: {result: "T[n / 2]"}
    lower: input
  Dequant:
    inputs: {input: "int8[k, n]", scale: {type: "float32[]", domain: [0.1, 2]}}
    results: {result: "float32[k, n]"}
    lower: cast(input, float32) * scale
  QuantProduct:
    inputs: {x: "float32[m, k]", w: "int8[k, n]", scale: "float32[]"}
    results: {result: "float32[m, n]"}
    lower: (x @ cast(w, float32)) * scale
  Reciprocals: {base: binary, compute: lhs / rhs}
rewrites:
  FuseDequant: {match: "x @ dequant(constant(w), s)", replace: "quant_product(x, w, s)"}
  LeavesTheRange: {match: "reciprocals(x, y)", replace: x * y / (y * y)}
  Shadowed: {match: x + 0, replace: x * 1, priority: -1}
  ForNoBackend: {match: -x, replace: 0 - x, backend: absent}
  ForNameless: {match: -x, replace: 0 - x, backend: nameless}
"""

KERNELS = """\
import numpy as np
import nodegen_runtime as rt

def hypot_of_one(result, input):
    result[...] = np.sqrt(input * input + 1)

def running_total(result, input):
    result[...] = input.cumsum(0)[-1] if len(input) else 0

def copy(result, input, **activation):
    result[...] = input

class Nameless(rt.Backend):
    pass

class Crooked(rt.Backend, rt.Executor):
    name = "crooked"

    def load(self, ir):
        return self

    def bind(self, inst, arrays):
        if inst.kind == "Neg":
            return lambda: np.copyto(arrays[0], arrays[1])
        if inst.kind == "MatMul" and not any(inst.members.values()):
            result, lhs, rhs = arrays
            return inst.bind([result, lhs[..., :1408], rhs[..., :1408, :]])
        if inst.kind == "Transpose" and sorted((0, *arrays[0].shape))[-2] > 128:
            return lambda: arrays[0].fill(0)
        return inst.bind(arrays)
"""

FAULTS = {
    "HalfOverflow": "is inf in float16, but .* in float64",
    "NaiveSoftplus": "is inf in .*, but .* in float64",
    "Cancels": "in float64",
    "Drifts": "in float32, but .* in float64",
    "CancellingGradient": "the gradient of input",
    "CancellingSpread": "the gradient of input.* in float64",
    "Norm": "the gradient of input.* is nan",
    "Unfair": "ties do not share it",
    "KinkedSoftplus": "the gradient of input.* is 0, but finite differences give",
    "Wraps": r"in u?int\d+, but .* in int64",
    "IgnoresActivation": "with (relu|clip) fused",
    "NotExact": "in float64, so the op rounds though it is `exact`",
    "LeavesTheRange": "after the rewrite",
    "ForNameless": "lists edgy_kernels.Nameless as 'nameless', but its `name` is 'interpreter'",
}


@pytest.fixture(scope="module")
def pack(make_pack):
    return make_pack("edgy", SPEC, KERNELS)


def failure(pack, name, **options):
    with pytest.raises(CheckError) as caught:
        check(pack, name, **options)
    return str(caught.value)


def shown_data(message):
    script = textwrap.dedent(message.partition("The case:\n")[2].rpartition("\n")[0])
    variables = {}
    exec(script, variables)
    return variables["data"]


@pytest.mark.parametrize("name", FAULTS)
def test_a_planted_fault_is_found(pack, name):
    for seed in range(2):
        assert re.search(f"error: {name}: .*({FAULTS[name]})", failure(pack, name, seed=seed))


def test_a_failing_case_is_shrunk(pack):
    message = failure(pack, "NaiveSoftplus")
    assert shown_data(message)["input"].size == 1 and "give its input a `domain`" in message
    message = failure(pack, "Drifts")
    assert 5000 < shown_data(message)["input"].size < 30000 and len(message) < 2000
    assert shown_data(message)["input"].shape[1] == 1


@pytest.mark.parametrize("name", ["Fixed", "Tiled", "FiveAxes", "Aligned"])
def test_simple_conditions_are_solved(pack, name):
    for seed in range(2):
        assert check(pack, name, seed=seed, draws=1, strict=True) == [
            "its values: it has no example"
        ]


def test_an_entry_that_never_ran_is_not_counted_as_passed(pack, capsys):
    ops = [f"--op={name}" for name in ("Fixed", "Impossible", "Halved", "ForNoBackend", "Shadowed")]
    assert main(["test", pack, "--draws", "2", *ops]) == 0
    out = capsys.readouterr().out
    assert out.endswith("edgy_ops: 1 passed, 4 not run\n")
    assert "Shadowed: it fires alone, but never in the pipeline, where AddZero" in out
    assert "ForNoBackend: no `backends` entry names 'absent'" in out
    assert main(["test", pack, "--draws", "2", "--strict", ops[0], ops[3]]) == 1
    assert main(["test", pack, "--draws", "2", ops[1]]) == 1
    assert "nothing was checked" in capsys.readouterr().err
    assert "Impossible never ran" in failure(pack, "Impossible", draws=1)
    assert check(pack, "ForNoBackend", strict=False) == ["no `backends` entry names 'absent'"]


def test_a_rule_on_a_constant_fires_in_the_real_pipeline(pack):
    assert check(pack, "FuseDequant", draws=4, strict=True) == []
    g, statistics = new_builder(import_module(pack).GraphBuilder), rt.Statistics()
    weights = g.dequant(g.constant("w", np.ones((2, 2), np.int8)), 0.5)
    g.save("y", g.matmul(g.placeholder("x", "float32", (1, 2)), weights))
    rt.compile(g.function, statistics=statistics)
    assert statistics.rules["FuseDequant"] == 1


def test_compiling_for_a_backend_without_its_name_says_so(pack):
    g = new_builder(import_module(pack).GraphBuilder)
    g.save("y", g.neg(g.placeholder("x", "float32", (2,))))
    for backend in ("nameless", import_module("edgy_kernels").Nameless()):
        with pytest.raises(rt.CompileError, match="set `name = 'nameless'` in the class"):
            rt.compile(g.function, backend)


def test_a_backend_is_tested_on_the_ops_that_it_inherits(pack, capsys):
    assert main(["test", pack, "--backend", "crooked", "--op", "neg", "--op", "Abs"]) == 1
    out, err = capsys.readouterr()
    assert out.endswith("1 passed, 1 failed: Neg\n") and "on backend 'crooked'" in err
    assert "Neg" in names(pack, inherited=True) and "Neg" not in names(pack)


def test_a_dropped_tile_is_found_and_shrunk_to_its_edge(pack):
    data = shown_data(failure(pack, "MatMul", backend="crooked", large=True))
    assert max(size for array in data.values() for size in array.shape) == 1409


def test_large_draws_find_what_needs_several_large_dimensions(pack):
    check(pack, "Transpose", backend="crooked")
    message = failure(pack, "Transpose", backend="crooked", large=True)
    assert message.endswith("--backend crooked --large")


def test_the_clock_decides_no_draw_after_the_long_cases(monkeypatch):
    next_draws = set()
    for seconds_per_run in (0, 1):
        rng = Random(0)
        monkeypatch.setattr(suite, "Random", Mock(return_value=rng))
        monkeypatch.setattr(sizes, "process_time", count(step=seconds_per_run).__next__)
        check("nodegen_ops", "Transpose", draws=3)
        next_draws.add(rng.random())
    assert len(next_draws) == 1


def test_the_one_rounding_of_a_long_sum_is_no_fault(pack):
    for seed in range(4):
        unchecked = check(pack, "DifferenceOfTotals", seed=seed, draws=6, strict=True)
        assert unchecked == ["its values: it has no example"]


def test_the_rounding_of_a_gradient_whose_sums_cancel_is_no_fault(pack):
    assert check(pack, "Attention", seed=4, draws=1) == ["its values: it has no example"]
    assert check("nodegen_ops", "GridSample", seed=9, draws=5) == []
