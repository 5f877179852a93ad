"""A pack's ops as operators of PyTorch, under PyTorch's own checks."""

from importlib import import_module

import pytest
import torch
from torch.export import Dim, export

import nodegen_runtime as rt

SPEC = """
nodes:
  Softshrink:
    base: unary
    members: {threshold: {type: float, default: 0.5}}
    require: [threshold >= 0]
    compute: sign(input) * maximum(abs(input) - threshold, 0)
  Bilinear:
    types: {T: float}
    inputs: {left: "T[batch, m]", weight: "T[m, n]", right: "T[batch, n]"}
    results: {result: "T[batch]"}
    lower: sum(matmul(left, weight) * right, axes=[1])
  Joined:
    types: {T: float}
    inputs:
      parts: {type: "T[_]", variadic: true}
      bias: {type: "T[]", optional: true}
    members: {how: {type: enum, cases: [plain, squared]}, repeats: unsigneds}
    results: {joined: inferred, best: inferred}
    infer: in_torch_kernels.joined_types
    let: {all: "tile(concat(parts), repeats)", more: "all if bias is None else all + bias"}
    lower: {joined: more if how == "plain" else more * more, best: "argmax(all, 0)"}
  Load:
    base: unary
    kernel: in_torch_kernels.load
"""
KERNELS = """
import nodegen_runtime as rt

def joined_types(parts, bias, *, how, repeats):
    length = sum(each.shape[0] for each in parts) * repeats[0]
    return rt.TensorType(parts[0].dtype, [length]), rt.TensorType("int64", [])

def load(result, input):
    result[...] = input + 1
"""


@pytest.fixture(scope="module")
def ops(make_pack):
    return import_module(make_pack("in_torch", SPEC, KERNELS)).torch


def leaf(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("softshrink", lambda: (leaf(3, 4), 0.2)),
        ("bilinear", lambda: (leaf(2, 3), leaf(3, 4), leaf(2, 4))),
        ("joined", lambda: ([leaf(2), leaf(3)], leaf(), "squared", [2])),
        ("joined", lambda: ([leaf(2)], None, "plain", [1])),
    ],
)
def test_pytorchs_own_checks_pass(ops, name, arguments):
    torch.manual_seed(0)
    operator = getattr(torch.ops.in_torch_ops, name).default
    assert set(torch.library.opcheck(operator, arguments()).values()) == {"SUCCESS"}
    leaves, tree = torch.utils._pytree.tree_flatten(arguments())
    assert torch.autograd.gradcheck(lambda *each: operator(*tree.unflatten(each)), leaves)


def test_values_in_other_sizes_strides_and_types(ops):
    for shape in [(4, 4), (5, 5), (9, 9), (2, 7), (3, 8), (1, 0)]:
        x = torch.randn(shape).t()
        torch.testing.assert_close(ops.softshrink(x), torch.nn.functional.softshrink(x))
    x = torch.tensor([-2, 0.25, 3], dtype=torch.bfloat16)
    assert ops.softshrink(x, threshold=1).tolist() == [-1, 0, 2]
    assert ops.load_(x).dtype == torch.bfloat16


def test_a_wrong_call_says_why(ops):
    with pytest.raises(rt.GraphError, match="requires threshold >= 0"):
        ops.softshrink(torch.ones(2), -1)
    with pytest.raises(rt.GraphError, match=r"Load.* has no gradient"):
        ops.load_(leaf(2)).sum().backward()


def test_an_op_survives_export_and_compile(ops, tmp_path):
    class Model(torch.nn.Module):
        def forward(self, x):
            return ops.softshrink(x * 2, threshold=0.25)

    x = torch.randn(4, 3, requires_grad=True)
    torch.export.save(export(Model(), (x,), dynamic_shapes=[{0: Dim("n")}]), tmp_path / "m.pt2")
    (node,) = [e for e in ops.load(tmp_path / "m.pt2").functions["main"].nodes if e.members]
    assert (node.kind, node.threshold) == ("Softshrink", 0.25)

    left = []
    options = {"report": lambda node, cause: left.append(node)}
    y = torch.compile(Model(), backend="nodegen", fullgraph=True, options=options)(x)
    assert torch.equal(*torch.autograd.grad(y.sum(), x), 2.0 * (x.abs() > 0.125)) and not left
