"""Bad specs for stages, kernels and cases by backend, and generated activations."""

import pytest

from nodegen.diagnostics import CommandError
from specs import build

ACTIVATED = "nodes: {A: {base: unary, fused_activation: generated, %s}}"
BAD = {
    "stages: {late: {after: pakc}}": "unknown stage 'pakc'; did you mean 'pack'",
    "stages: {late: {}}": "one of `before` and `after`",
    "stages: {late: {after: late}}": "unknown stage 'late'",
    "stages: {fuse: {after: pack}}": "a stage named 'fuse' already",
    "stages: {'a,b': {after: pack}}": "cannot name a stage",
    "rewrites: {R: {match: -x, replace: x, stage: fues}}": "did you mean 'fuse'",
    "rewrites: {R: {match: -x, replace: x, looks_for: neg}}": "`looks_for` goes with `roots`",
    "rewrites: {R: {roots: neg, replace: m.f, looks_for: rleu}}": "did you mean 'relu'",
    "kernels: {MatMull: {c: m.f}}": "unknown instruction 'MatMull'; did you mean 'MatMul'",
    "kernels: {MatMul: m.f}": "expected a mapping",
    "kernels: {Exp: {interpretr: m.f}}": "unknown backend 'interpretr'; did you mean 'interpreter'",
    "irgen: {Exp: {toy: m.f}}": "unknown backend 'toy'",
    "stages: {late: {after: pack, backend: toy}}": "declared in `backends`",
    ACTIVATED % "kernel: m.f, method: relu": "cannot be named as an activation is",
    "irgen: {Rleu: {c: m.f}}": "unknown node 'Rleu'",
    "nodes: {A: {base: unary, kernels: {c: m.f}}}\nkernels: {A: {c: m.g}}": "defined twice",
    "nodes: {A: {base: unary, irgen: {c: m.f}}}\nirgen: {A: {c: m.g}}": "defined twice",
    "nodes: {A: {base: unary, kernel: m.f, fused_activation: yse}}": "true, false or generated",
    ACTIVATED % "compute: input": "cannot stand beside `compute`",
    ACTIVATED % "kernel: m.f, gradient: {input: grad}": "the gradient is `instr` or a function",
    ACTIVATED % "kernel: m.f, results: {more: 'T[]'}": "an op with one result",
}


@pytest.mark.parametrize("spec", BAD)
def test_a_bad_spec(tmp_path, spec):
    with pytest.raises(CommandError, match=BAD[spec]) as caught:
        build(tmp_path, spec)
    assert str(caught.value).endswith("\n1 error")
