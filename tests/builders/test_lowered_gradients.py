"""`lower_gradient`, which gives a gradient instruction a lowering too."""

import importlib

import pytest

from nodegen.cli import main
from op_checks import check_gradients, normal

SPEC = """
nodes:
  Product:
    base: binary
    {keys}
instrs:
  Product:
    operands: {{dest: out, lhs: in, rhs: in}}
    auto_irgen: Product
    kernel: product_kernels.product
    gradient:
      original: [lhs, rhs]
      grads: [dest, lhs, rhs]
      kernel: product_kernels.product_grad
"""
KERNELS = """
def product(dest, lhs, rhs):
    dest[...] = lhs * rhs

def product_grad(lhs, rhs, dest_grad, lhs_grad, rhs_grad):
    lhs_grad[...], rhs_grad[...] = dest_grad * rhs, dest_grad * lhs
"""
INSTR = "gradient: instr\n    "
FORMULAS = "lower_gradient: {lhs: grad * rhs, rhs: grad * lhs}"


def test_it_gives_second_derivatives(make_pack):
    pack = importlib.import_module(
        make_pack("product", SPEC.format(keys=INSTR + FORMULAS), KERNELS)
    )

    def slope(g, x, y):
        return g.gradients(g.sum(g.sin(g.product(x, y)), [0]), [x])[0]

    check_gradients(slope, normal(3), normal(3, seed=1), builder=pack.GraphBuilder)


@pytest.mark.parametrize(
    "keys, message",
    [
        (FORMULAS, "`lower_gradient` goes with `gradient: instr`"),
        ("gradient: {lhs: grad}\n    " + FORMULAS, "`lower_gradient` goes with `gradient: instr`"),
        (INSTR + "lower_gradient: grad * rhs", "is a dotted function name, or a formula for each"),
        (INSTR + "lower_gradient: {lhs: grad}", "needs a formula for each of lhs, rhs"),
        (INSTR + "fused_activation: true\n    " + FORMULAS, "`lower_gradient` is a function"),
    ],
)
def test_errors(tmp_path, capsys, keys, message):
    (tmp_path / "ops.yaml").write_text(SPEC.format(keys=keys))
    assert main(["generate", str(tmp_path / "ops.yaml"), "--out", str(tmp_path / "bad_ops")]) == 1
    assert message in capsys.readouterr().err
