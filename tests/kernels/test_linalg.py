import numpy as np
import pytest

import nodegen_runtime as rt
from helpers import run
from op_checks import check, check_gradients, normal


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd,bhkd->bhqk", [(2, 3, 2, 4), (2, 3, 1, 4)]),
        ("ij,jk,kl", [(2, 3), (3, 4), (4, 2)]),
        ("i,j,i->ji", [(2,), (3,), (2,)]),
        ("iji,jk->k", [(2, 3, 2), (3, 4)]),
        ("iii->i", [(3, 3, 3)]),
        ("...ij,...jA", [(2, 1, 2, 3), (3, 3, 2)]),
        ("a...b, b -> ...a", [(2, 3, 4), (4,)]),
        ("ij,ij->i", [(2, 1), (2, 3)]),
        ("ij,jk->ik", [(2, 0), (0, 3)]),
        (",i->", [(), (3,)]),
    ],
)
def test_einsum(equation, shapes):
    arrays = [normal(*shape, seed=i) for i, shape in enumerate(shapes)]
    check(lambda g, *xs: g.einsum(xs, equation), arrays, np.einsum(equation, *arrays))
    check_gradients(lambda g, *xs: g.einsum(xs, equation), *arrays)


@pytest.mark.parametrize("equation", ["i", "ii", "ij,j", "ij->k", "ij->ii", "i.j", "...ijk", "12"])
def test_einsum_refuses(equation):
    with pytest.raises(rt.GraphError, match="Einsum"):
        run(lambda g, x: g.einsum([x], equation), normal(2, 3))


def test_det_gradient_of_singular_matrices_too():
    matrices = normal(2, 3, 3)
    matrices[1, 2] = 2 * matrices[1, 0]
    check_gradients(lambda g, x: g.det(x), matrices)


@pytest.mark.parametrize("inverse", [False, True])
def test_fft_gradient(inverse):
    check_gradients(lambda g, x: g.fft(x, inverse), normal(2, 5, 2))


@pytest.mark.parametrize(
    "shapes",
    [
        [(2, 3, 600), (600, 4), (2, 3), (4,)],
        [(3, 5), (5, 4), (2, 3), (4,)],
        [(3, 5), (5, 4), (3,), (2, 4)],
        [(3, 0), (2, 0, 4), (3,), (4,)],
    ],
)
def test_matmul_integer(shapes):
    arrays = [np.random.default_rng(1).integers(-128, 128, shape, np.int8) for shape in shapes]
    a, b, rows, columns = (array.astype(int) for array in arrays)
    expected = (a - rows[..., None]) @ (b - columns[..., None, :])
    check(lambda g, *xs: g.matmul_integer(*xs), arrays, expected, 0)
