"""A node's members, activation and side effects reach its instruction, or the node is refused."""

from importlib import import_module

import numpy as np
import pytest

import nodegen_runtime as rt
from helpers import kinds, new_builder, run

X = np.float32([-10, -4, 2])
OWN = """
bases:
  rounding:
    base: unary
    compute: ceil(input) if mode == "up" else floor(input)
  pair:
    base: unary
    fused_activation: true
    results: {negated: "T[*shape]"}
nodes:
  Either: {base: rounding, members: {mode: {type: enum, cases: [up, down]}}}
  OnlyDown: {base: rounding, members: {mode: {type: enum, cases: [down]}}}
  Leaky: {base: unary, members: {alpha: {type: float, default: 0.01}}}
  Head:
    inputs: {input: "float32[n]"}
    members: {count: {type: int, default: 1}, gain: {type: float, default: 1}}
    results: {result: inferred}
    infer: own_kernels.head_type
  Same: {base: unary, fused_activation: true, compute: input}
  Lowered:
    base: pair
    lower: {result: input, negated: -input}
  Called:
    base: pair
    lower: lowered(input)
  Looped:
    base: pair
    element: ["result[*i] = input[*i]", "negated[*i] = -input[*i]"]
  Emitted: {base: pair}
  Logged: {base: unary, side_effects: true}
  Unlogged: {base: unary, side_effects: true, irgen: own_kernels.emit_copy}
instrs:
  Leaky: {operands: {dest: out, src: in}, auto_irgen: Leaky, kernel: own_kernels.leaky}
  Head: {operands: {dest: out, src: in}, auto_irgen: Head, kernel: own_kernels.head}
  Logged: {operands: {dest: out, src: in}, auto_irgen: Logged, kernel: own_kernels.log}
  Emitted:
    operands: {dest: out, negated: out, src: in}
    auto_irgen: Emitted
    element: ["dest[*i] = src[*i]", "negated[*i] = -src[*i]"]
"""
KERNELS = """
import numpy as np
import nodegen_runtime as rt

LOG = []

def leaky(dest, src):
    dest[...] = np.where(src < 0, 0.01 * src, src)

def head_type(input, *, count, gain):
    return rt.TensorType(input.dtype, (count,))

def head(dest, src):
    dest[...] = src[: len(dest)]

def log(dest, src):
    LOG.append(src.tolist())

def emit_copy(irgen, builder, node):
    return builder.create_copy(irgen.allocate(node.result), irgen.buffer(node.input))
"""
CHIP = """
extends: [own_ops]
backends: {chip: chip_kernels.Chip}
instr_bases:
  on_chip: {backend: chip, operands: {dest: out, src: in}}
instrs:
  ChipLeaky: {base: on_chip, auto_irgen: LeakyRelu, kernel: own_kernels.leaky}
  ChipSame: {base: on_chip, auto_irgen: Same, element: "dest[*i] = src[*i]"}
"""
BACKEND = """
import nodegen_runtime as rt

class Chip(rt.Backend):
    name = "chip"
"""


@pytest.fixture(scope="module")
def builder(make_pack):
    make_pack("own", OWN, KERNELS)
    return import_module(make_pack("chip", CHIP, BACKEND)).GraphBuilder


def compiled(builder, build, backend):
    g = new_builder(builder)
    g.save("y", build(g, g.placeholder("x", "float32", X.shape)))
    return rt.compile(g.function, backend)


@pytest.mark.parametrize(("alpha", "kind"), [(0.01, "ChipLeaky"), (0.5, "LeakyRelu")])
def test_an_instruction_without_a_member_takes_only_its_default(builder, alpha, kind):
    program = compiled(builder, lambda g, x: g.leaky_relu(x, alpha), "chip")
    assert kinds(program) == [kind]
    np.testing.assert_allclose(program.run({"x": X})["y"], [-10 * alpha, -4 * alpha, 2], 1e-6)


@pytest.mark.parametrize("backend", ["interpreter", "c"])
def test_a_member_that_no_instruction_gets_is_refused(builder, backend):
    found = run(lambda g, x: [g.leaky(x), g.head(x, count=2)], X, builder=builder, backend=backend)
    np.testing.assert_allclose(np.concatenate(found), [-0.1, -0.04, 2, -10, -4], 1e-6)
    with pytest.raises(rt.CompileError, match=r"alpha to be 0\.01, since Leaky has no member"):
        compiled(builder, lambda g, x: g.leaky(x, alpha=0.5), backend)
    with pytest.raises(rt.CompileError, match="Head has no member 'gain'"):
        compiled(builder, lambda g, x: g.head(x, count=2, gain=3), backend)


def test_a_base_may_name_a_case_that_only_some_of_its_ops_have(builder):
    found = run(lambda g, x: [g.either(x, "up"), g.only_down(x, "down")], X / 4, builder=builder)
    assert [each.tolist() for each in found] == [[-2, -1, 1], [-3, -1, 0]]


def test_the_activation_follows_the_instruction_of_another_pack(builder):
    program = compiled(builder, lambda g, x: g.same(x, "relu"), "chip")
    assert kinds(program) == ["ChipSame", "Relu"]
    assert program.run({"x": X})["y"].tolist() == [0, 0, 2]


@pytest.mark.parametrize("backend", ["interpreter", "c"])
def test_the_activation_applies_to_the_first_of_several_results(builder, backend):
    def build(g, x):
        pairs = [op(x, "relu") for op in (g.lowered, g.called, g.looped, g.emitted)]
        slopes = [g.gradients(g.sum(g.add(*pair), [0]), [x])[0] for pair in pairs[:3]]
        return [*(value for pair in pairs for value in pair), *slopes]

    found = [each.tolist() for each in run(build, X, builder=builder, backend=backend)]
    assert found == [[0, 0, 2], [10, 4, -2]] * 4 + [[-1, -1, 0]] * 3


@pytest.mark.parametrize("backend", ["interpreter", "c"])
def test_a_side_effect_happens_though_nothing_reads_the_result(builder, backend):
    log = import_module("own_kernels").LOG
    log.clear()
    run(lambda g, x: (g.logged(x), x)[1], X, builder=builder, backend=backend)
    assert log == [X.tolist()]
    with pytest.raises(rt.CompileError, match="has side effects, but its IRGen case"):
        run(lambda g, x: (g.unlogged(x), x)[1], X, builder=builder, backend=backend)
