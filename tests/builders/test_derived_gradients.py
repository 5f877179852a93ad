"""An op with a formula and no `gradient` is differentiated from the formula."""

from importlib import import_module

import numpy as np
import pytest

from helpers import run
from nodegen.builders.opset_builder import OpSetBuilder
from nodegen.diagnostics import Report
from nodegen.spec.files import find_specs, read_specs
from op_checks import check_gradients, normal
from specs import standard

SPEC = """\
nodes:
  Cube: {base: unary, compute: input ** 3}
  Blend:
    base: binary
    inputs: {bias: {type: "T[*shape]", optional: true}}
    members: {mode: {type: enum, cases: [soft, hard]}}
    let: {gated: gelu(lhs) * sigmoid(rhs)}
    compute: (gated if mode == "soft" else maximum(lhs, rhs)) + (0 if bias is None else bias * lhs)
  SafeLog:
    base: unary
    compute: where(input > 0, log(input), 0)
  Snap:
    base: unary
    compute: round(input)
    gradient: {input: grad}
    surrogate_gradient: true
  SnapSquare: {base: unary, compute: snap(input) ** 2}
  Twice: {base: unary, compute: 2 * input}
  TwiceGrad: {base: unary, compute: 7 * input}
"""


@pytest.fixture(scope="module")
def builder(make_pack):
    return import_module(make_pack("derived", SPEC)).GraphBuilder


def slope(method):
    def build(g, x):
        return g.gradients(g.sum(getattr(g, method)(x), [0]), [x])[0]

    return build


@pytest.mark.parametrize("mode", ["soft", "hard"])
@pytest.mark.parametrize("bias", [[], [normal(2, 1)]])
def test_through_other_ops_members_optional_inputs_and_broadcasting(builder, mode, bias):
    def build(g, *inputs):
        return g.blend(*inputs, mode=mode)

    check_gradients(build, normal(2, 3), normal(3), *bias, builder=builder)


def test_a_second_derivative(builder):
    def build(g, x):
        return g.gradients(g.sum(slope("cube")(g, x), [0]), [x])[0]

    assert run(build, [-2.0, 0, 3], builder=builder).tolist() == [-12, 0, 18]


def test_the_side_that_is_not_taken_gives_no_nan(builder):
    assert run(slope("safe_log"), [-1.0, 0, 4], builder=builder).tolist() == [0, 0, 0.25]


def test_an_op_that_is_called_keeps_its_surrogate_gradient(builder):
    assert run(slope("snap_square"), [1.2, -2.9], builder=builder).tolist() == [2, -6]


def test_an_op_may_have_the_name_that_a_derived_gradient_would(builder):
    assert run(slope("twice"), [1.0], builder=builder) == 2
    assert run(slope("twice_grad"), [1.0], builder=builder) == 7


@pytest.mark.parametrize("with_bias", [False, True])
def test_an_optional_input_of_a_compute_in_a_c_loop(builder, with_bias):
    def build(g, lhs, rhs, bias):
        return g.neg(g.blend(lhs, rhs, bias if with_bias else None, mode="hard"))

    lhs, rhs, bias = (np.float32(normal(2, 19, seed=seed)) for seed in range(3))
    expected = -np.maximum(lhs, rhs) - with_bias * bias * lhs
    found = run(build, lhs, rhs, bias, builder=builder, backend="c")
    np.testing.assert_allclose(found, expected, 1e-6, 1e-6)


def test_a_formula_that_cannot_be_differentiated_gets_a_warning(tmp_path):
    entry = "{base: unary, element: 'result[i] = [input[0], input[1]][i % 2]'}"
    (tmp_path / "ops.yaml").write_text(f"nodes:\n  Listed: {entry}\n")
    report = Report()
    files = read_specs(find_specs([tmp_path]), report)
    opset = OpSetBuilder("pack", files, [standard()], report).build()
    assert [node.name for node in opset.nodes] == ["Listed"]
    ((_, message),) = report.warnings
    assert message.startswith("Listed has no gradient, since it keeps elements")
