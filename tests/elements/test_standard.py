"""The formulas of the standard products and windows, as a backend that matches them needs them."""

import pytest

import nodegen_runtime as rt
from helpers import new_builder
from nodegen_runtime.backend import loops_of
from nodegen_runtime.elements.running import flat_index

WINDOW = {"strides": [2, 1, 3], "pads": [1, 0, 2, 0, 1, 1], "dilations": [1, 2, 1]}
IMAGE = (2, 4, 5, 6, 4)


@pytest.mark.parametrize(
    ("method", "shapes", "members"),
    [
        ("matmul", [(2, 1, 4, 3), (5, 4, 6)], {"transpose_lhs": True}),
        ("fully_connected", [(2, 3, 4), (4, 5), (5,)], {}),
        ("convolution", [IMAGE, (3, 4, 2, 2, 3), (3,)], WINDOW),
        ("convolution", [IMAGE, (3, 2, 2, 3, 4)], WINDOW | {"layout": "NHWC"}),
        ("avg_pool", [IMAGE], WINDOW | {"kernels": [2, 2, 3]}),
        ("sum", [IMAGE], {"axes": [1, -1]}),
        ("transpose", [IMAGE], {"perm": [4, 0, 3, 1, 2]}),
    ],
)
def test_each_index_is_affine_and_needs_no_check(method, shapes, members):
    g = new_builder()
    inputs = [g.placeholder(f"in{n}", "float32", shape) for n, shape in enumerate(shapes)]
    g.save("y", getattr(g, method)(*inputs, **members))
    body = rt.compile(g.function, optimize=False).ir.body
    (loops,) = [loops_of(inst) for inst in body if not isinstance(inst, rt.CopyInst)]
    loads = [term for nest in loops.nests for term in nest.value.walk() if term.kind == "load"]
    assert len(loads) >= len(shapes)
    for load in loads:
        assert flat_index(loops.types[load.detail].shape, load.arguments).has_only_counters
