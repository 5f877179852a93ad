"""Faults are planted in a pack, and `nodegen test` must find each, whatever the seed."""

import re
import textwrap
from pathlib import Path

import pytest

from nodegen.cli import main
from nodegen.testing import CheckError, check

SPEC = """\
backends:
  sloppy: faulty_kernels.Sloppy
bases:
  row:
    types: {T: float}
    inputs: {input: "T[n]"}
    results: {result: "T[n]"}
nodes:
  WrongGradient:
    base: unary
    compute: input * input
    gradient: {input: grad * input}
  WrongGradientBelowZero:
    base: unary
    compute: abs(input)
    gradient: {input: grad}
  NanGradient:
    base: unary
    compute: input * input
    gradient: {input: 2 * grad * exp(log(input))}
  WrongShape:
    base: row
    kernel: faulty_kernels.differences
  WrongInPlace:
    base: row
    kernel: faulty_kernels.previous
    in_place: {result: input}
  ChangesInput:
    base: row
    kernel: faulty_kernels.sorts_input
  WrongLowering:
    base: row
    kernel: faulty_kernels.double
    lower: input * 2.01
  WrongKernel:
    base: row
    element: result[i] = input[i] * 2.01
    kernel: faulty_kernels.double
  WrongInstruction:
    base: row
    element: result[i] = input[i] * 2.01
  WrongInstructionFormula:
    base: row
  WrongIrgen:
    base: row
    element: result[i] = input[n - 1 - i]
    irgen: faulty_kernels.copied
  WrongOnlyLowering:
    base: row
    element: result[i] = input[i] * 2.01
    irgen: lower
    lower: input * 2
  WrongGradientKernel:
    base: row
    gradient: instr
  WrongLoweredShape:
    base: row
    lower: sum(input, [0], keepdims=True)
  PartlyWritten:
    base: row
    kernel: faulty_kernels.skips_first
  Accumulates:
    base: row
    kernel: faulty_kernels.accumulates
  FailsWhenEmpty:
    base: row
    kernel: faulty_kernels.centres
  FailsOnOneDtype:
    base: row
    types: {T: number}
    kernel: faulty_kernels.minus_one
  NotCommutative:
    base: binary
    compute: lhs - rhs
    commutative: true
  NotDataParallel:
    base: row
    kernel: faulty_kernels.previous
    data_parallel: true
  NeedsOptionalOutput:
    base: row
    results: {copy: {type: "T[n]", optional: true}}
    kernel: faulty_kernels.twice
  WrongExample:
    base: unary
    compute: input + 1
    examples:
      - given: {input: [1, 2]}
        expect: {result: [2, 4]}
  Double:
    base: row
    kernel: faulty_kernels.double
    gradient: {input: 2 * grad}
  Shift:
    base: unary
    members: {by: {type: float, default: 0.5}}
    compute: input + by
  Kinked:
    base: binary
    compute: maximum(floor(4 * lhs), abs(rhs)) % lhs + sqrt(rhs)
    gradient:
      lhs: -grad * floor(maximum(floor(4 * lhs), abs(rhs)) / lhs)
      rhs: grad * (where(abs(rhs) > floor(4 * lhs), sign(rhs), 0) + 0.5 / sqrt(rhs))
  Lookup:
    types: {T: [float32]}
    inputs: {table: "T[n]", rows: "int64[m]"}
    results: {result: "T[m]"}
    kernel: faulty_kernels.lookup
  NeverValid:
    base: row
    require: [n < 0]
    kernel: faulty_kernels.double
instrs:
  WrongInstruction:
    operands: {dest: out, src: in}
    auto_irgen: WrongInstruction
    kernel: faulty_kernels.double
  WrongInstructionFormula:
    operands: {dest: out, src: in}
    auto_irgen: WrongInstructionFormula
    element: dest[i] = src[i] * 2.01
    kernel: faulty_kernels.double
  WrongGradientKernel:
    operands: {dest: out, src: in}
    auto_irgen: WrongGradientKernel
    kernel: faulty_kernels.double
    gradient:
      grads: [dest, src]
      element: src_grad[i] = dest_grad[i] * 2.01
      kernel: faulty_kernels.double_grad
rewrites:
  WrongRule:
    match: shift(shift(x, a), b)
    replace: shift(x, a * b)
  WrongWhenFired:
    match: shift(x, a)
    when: a == 17
    replace: x
  LosesNan:
    match: shift(x, 3) * 0
    replace: splat(result.shape, 0, x.dtype)
  WrongFunction:
    roots: shift
    replace: faulty_kernels.skip_double
  MissesItsExample:
    match: double(double(x))
    when: x.size > 2
    replace: x * 4
    examples:
      - given: {x: [1, 2]}
  NeverFires:
    match: double(x)
    when: x.size > 1000
    replace: x + x
"""

KERNELS = """\
import numpy as np
import nodegen_runtime as rt

def differences(result, input):
    np.subtract(input[1:], input[:-1], out=result)

def previous(result, input):
    for i in range(len(input)):
        result[i] = input[i - 1]

def sorts_input(result, input):
    input.sort()
    result[...] = input

def double(result, input):
    result[...] = input * 2

def double_grad(dest_grad, src_grad):
    src_grad[...] = dest_grad * 2

def copied(irgen, builder, node):
    builder.create_copy(irgen.allocate(node.result), irgen.buffer(node.input))

def skips_first(result, input):
    result[1:] = input[1:]

def accumulates(result, input):
    result += input

def centres(result, input):
    result[...] = input - input.max()

def minus_one(result, input):
    result[...] = input + (-1 if input.dtype == np.uint16 else 0)

def twice(result, copy, input):
    result[...] = copy[...] = input

def lookup(result, table, rows):
    result[...] = table[rows]

def skip_double(g, node):
    inner = node.input.node
    return g.shift(inner.input, node.by) if inner.kind == "Double" else None

class Sloppy(rt.Backend, rt.Executor):
    name = "sloppy"

    def verify(self, ir):
        if any(inst.kind == "Shift" for inst in ir):
            raise rt.CompileError("no shifts here")

    def load(self, ir):
        return self

    def bind(self, inst, arrays):
        return (lambda: arrays[0].fill(1)) if inst.kind == "Double" else inst.bind(arrays)
"""

FAULTS = {
    "WrongGradient": "finite differences give",
    "WrongGradientBelowZero": "finite differences give",
    "NanGradient": "is nan, but finite differences give",
    "WrongShape": "could not be broadcast|does not write|non-broadcastable",
    "WrongInPlace": "when 'result' shares memory with 'input'",
    "ChangesInput": "changes its input 'input'",
    "WrongLowering": "by the lowering, but .* by the kernel",
    "WrongKernel": "by the `element` formula, but",
    "WrongInstruction": "by the `element` formula, but",
    "WrongInstructionFormula": "by the `element` formula, but",
    "WrongIrgen": "by the `element` formula, but",
    "WrongOnlyLowering": "by the `element` formula, but",
    "WrongGradientKernel": "by the `element` formula, but",
    "WrongLoweredShape": "the lowering of .* gives",
    "PartlyWritten": r"does not write result\[0\]",
    "Accumulates": "start with other contents",
    "FailsWhenEmpty": r"zero-size array(.|\n)*faulty_kernels.py:\d+",
    "FailsOnOneDtype": "uint16",
    "NotCommutative": "inputs swapped",
    "NotDataParallel": "not `data_parallel`",
    "NeedsOptionalOutput": "without its optional output 'copy'",
    "WrongExample": r"result\[1\] is 3.0, but the example expects 4",
    "WrongRule": "after the rewrite",
    "WrongWhenFired": "after the rewrite",
    "LosesNan": "after the rewrite, but nan before it",
    "WrongFunction": "after the rewrite",
    "MissesItsExample": "does not fire on its example",
}


@pytest.fixture(scope="module")
def pack(make_pack):
    return make_pack("faulty", SPEC, KERNELS)


def failure(pack, name, **options):
    with pytest.raises(CheckError) as caught:
        check(pack, name, **options)
    return str(caught.value)


@pytest.mark.parametrize("name", FAULTS)
def test_a_planted_fault_is_found(pack, name):
    for seed in range(3):
        assert re.search(f"error: {name}: .*({FAULTS[name]})", failure(pack, name, seed=seed))


def test_a_backend_is_compared_with_the_interpreter(pack):
    assert "on backend 'sloppy'" in failure(pack, "Double", backend="sloppy")
    refused = "backend 'sloppy': it refused every case"
    assert refused in check(pack, "Shift", draws=2, backend="sloppy")
    unexported, unexampled = check(pack, "Double", draws=2)
    assert unexported.startswith("export: ") and unexampled == "its values: it has no example"


def test_kinks_jumps_and_indices_raise_no_false_alarm(pack):
    for seed in range(3):
        assert check(pack, "Kinked", seed=seed, draws=6) == ["its values: it has no example"]
        assert not any("random" in gap for gap in check(pack, "Lookup", seed=seed, draws=5))


def test_a_failure_shows_the_users_own_line_and_is_seeded(pack):
    message = failure(pack, "WrongInPlace", seed=7)
    line = SPEC.splitlines().index("  WrongInPlace:") + 1
    assert message.startswith(f"{Path('faulty/ops.yaml')}:{line}:3: error: WrongInPlace: ")
    assert message.endswith("nodegen test faulty_ops --op WrongInPlace --seed 7")
    assert message == failure(pack, "WrongInPlace", seed=7) != failure(pack, "WrongInPlace")


def reproduced(message, capsys):
    """What the script in a failure's message prints."""
    capsys.readouterr()
    exec(textwrap.dedent(message.partition("The case:\n")[2].rpartition("\n")[0]), {})
    return capsys.readouterr().out


@pytest.mark.parametrize("name", ["WrongExample", "LosesNan", "NeedsOptionalOutput"])
def test_the_reproducer_runs(pack, name, capsys):
    assert re.match(r"\{'result.*array", reproduced(failure(pack, name), capsys))


def test_the_reproducer_of_a_rule_shows_the_result_before_and_after(pack, capsys):
    _, before, after = reproduced(failure(pack, "WrongWhenFired"), capsys).split("{'result'")
    assert before != after


def test_the_reproducer_of_a_gradient_shows_the_wrong_value(pack, capsys):
    message = failure(pack, "WrongGradient")
    printed = [float(text) for text in re.findall(r"-?\d+\.\d+", reproduced(message, capsys))]
    assert pytest.approx(float(re.search(r" is (\S+), but", message)[1]), rel=1e-4) in printed


def test_the_command_goes_on_after_a_failure_and_lists_what_it_left_out(pack, capsys):
    ops = [f"--op={name}" for name in ("changes_input", "NeverValid", "NeverFires", "Lookup")]
    assert main(["test", pack, "--draws", "2", *ops]) == 1
    out, err = capsys.readouterr()
    assert "error: ChangesInput" in err
    assert "NeverValid: random calls: none was valid (NeverValid: requires n < 0)" in out
    assert "NeverFires: it fired on no random case" in out
    assert "Lookup: the gradient of table: the spec gives none" in out
    assert out.endswith("faulty_ops: 1 passed, 2 not run, 1 failed: ChangesInput\n")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["faulty_ops", "--op", "Duoble"], "did you mean 'Double'?"),
        (["faulty_ops", "--backend", "slopy"], "did you mean 'sloppy'?"),
        (["faulty_ops", "--draws", "-1"], "cannot be negative"),
        (["absent_ops"], "no generated package named 'absent_ops'"),
    ],
)
def test_wrong_arguments(pack, arguments, message, capsys):
    assert main(["test", *arguments]) == 1
    assert message in capsys.readouterr().err


def test_python_that_has_changed_is_reported_with_its_spec_line(make_pack, capsys):
    spec = """\
    nodes:
      Gone: {base: unary, kernel: drifted_kernels.gone}
      Changed: {base: unary, kernel: drifted_kernels.changed}
      Homeless: {base: unary, kernel: nowhere_at_all.kernel}
    """
    pack = make_pack("drifted", spec, "def gone(a, b): ...\ndef changed(a, b): ...")
    Path("drifted_kernels.py").write_text("def goner(a, b): ...\ndef changed(a): ...")
    capsys.readouterr()
    assert main(["test", pack]) == 1
    errors = [line for line in capsys.readouterr().err.splitlines() if "error:" in line]
    assert [error.split(":")[1] for error in errors] == ["2", "3", "4"]
    assert "did you mean 'goner'?" in errors[0]
    assert "must take (result, input)" in errors[1]
    assert "No module named 'nowhere_at_all'" in errors[2]
