"""Each C kernel against the unoptimized interpreter, at sizes that fill no tile."""

import numpy as np
import pytest

import random_kernels
from c_cases import NARROW, Cases, in_c, in_numpy, without
from c_harness import Isolated
from nodegen_toolkit.c_backend import CBackend, c_source

SPECIAL = [0, -0.0, 1, -1, 0.5, -2.5, 1e-42, 1e-20, 88.5, -95, 200, 3e38, np.inf, -np.inf, np.nan]


@pytest.fixture
def cases():
    return Cases()


@pytest.fixture(params=[None, *NARROW])
def backend(request):
    return CBackend(threads=3, compiler=request.param)


def test_functions_keep_their_accuracy_and_special_values(cases, backend):
    sweep = np.concatenate([np.linspace(-20, 20, 4001), np.geomspace(1e-44, 1e38, 500), SPECIAL])
    x = cases.feed(sweep.astype(np.float32))
    names = (
        "sin cos exp expm1 log log1p tanh erf sqrt sigmoid softplus elu floor ceil round trunc sign"
    )
    cases.save(*(getattr(cases.g, name)(x) for name in names.split()))
    cases.save(cases.g.log_softmax(cases.feed(np.float32([[0, -18, -30], [2, 2, -1]]))))
    assert not in_numpy(cases.check(backend, rtol=1e-6, share=0))


def test_arithmetic_and_logic_are_exact(cases, backend):
    g, special = cases.g, np.array(SPECIAL, np.float32)
    x, y = cases.feed(special[:, None]), cases.feed(special)
    cases.save(g.maximum(x, y), g.minimum(x, y), g.div(x, y), g.relu(y), g.clip(y, -1, 2))
    cases.save(g.logical_xor(g.lt(x, y), g.isnan(g.sub(x, y))), g.where(g.ne(x, y), x, g.neg(y)))
    cases.save(g.add(g.mul(cases.input(99), cases.input(99)), cases.input(99)))
    for dtype in ("int64", "uint64", "int32", "int16", "uint8", "int8", "bool"):
        cases.save(g.mul(g.convert_to(cases.feed(np.arange(-9, 12).astype(dtype)), "float32"), 3))
    assert not in_numpy(cases.check(backend, share=0))


def test_loops_broadcast(cases, backend):
    g = cases.g
    for shapes in [
        [(), (), ()],
        [(3, 1, 5), (4, 1), (5,)],
        [(2, 3, 70, 71), (3, 1, 1), (2, 1, 70, 71)],
        [(9001,), (1,), (3, 1)],
    ]:
        a, b, c = (cases.input(*shape) for shape in shapes)
        cases.save(g.tanh(g.sub(g.mul(a, b), c)))
    assert not in_numpy(cases.check(backend))


def test_matrix_products(cases, backend):
    g, x, w = cases.g, cases.input, cases.weights
    for m, k, n in [(1, 1, 1), (1, 300, 1000), (7, 5, 3), (203, 1031, 67), (50, 33, 47)]:
        cases.save(g.add(g.gelu(g.fully_connected(x(m, k), w(k, n), w(n))), x(m, n)))
    cases.save(g.matmul(x(2, 1, 19, 13), x(3, 21, 19), True, True))
    cases.save(g.mul(g.matmul(x(2, 3, 9, 40), w(35, 40), False, True), x(3, 9, 1)))
    cases.save(g.matmul(w(5, 600), x(4, 600, 130)), g.matmul(x(2, 6, 7), w(2, 7, 18)))
    assert in_c(cases.check(backend)) == ["CMatMul"] * 9


def test_convolutions(cases, backend):
    g, x, w = cases.g, cases.input, cases.weights
    for image, filter, members in [
        ((2, 17, 15, 3), (20, 7, 5, 3), {"strides": [2, 3], "pads": [3, 0, 1, 2]}),
        ((1, 9, 9, 200), (70, 3, 3, 200), {"strides": [2, 2], "pads": [1, 1, 1, 1]}),
        ((1, 9, 8, 12), (15, 2, 3, 4), {"group": 3, "dilations": [2, 2]}),
        ((2, 9, 8, 83), (83, 3, 3, 1), {"group": 83, "pads": [1, 1, 1, 1], "strides": [2, 1]}),
        ((1, 6, 6, 4), (8, 3, 3, 1), {"group": 4}),
        ((2, 30, 5), (6, 4, 5), {"pads": [2, 1]}),
        ((1, 4, 5, 6, 3), (5, 2, 3, 2, 3), {"pads": [1, 0, 1, 0, 2, 1]}),
        ((3, 7, 5, 9), (33, 1, 1, 9), {}),
    ]:
        y = g.convolution(x(*image), w(*filter), w(filter[0]), layout="NHWC", **members)
        cases.save(g.relu(g.add(y, x(*y.shape))))
    cases.save(g.convolution(x(1, 5, 5, 4), x(6, 2, 2, 2), group=2, layout="NHWC"))
    cases.save(g.convolution(x(1, 5, 5, 19), x(19, 2, 2, 1), group=19, layout="NHWC"))
    cases.save(g.convolution(x(2, 3, 5, 6), x(4, 3, 2, 3)))
    program = cases.check(backend)
    assert in_c(program).count("CConvolution") == 11 and not in_numpy(program)


def test_winograd_keeps_infinity_and_nan_where_they_belong(cases, backend):
    for image, outputs, pads in [((2, 29, 31, 32), 70, [1, 0, 2, 1]), ((1, 12, 13, 128), 96, [])]:
        array = cases.random.standard_normal(image, np.float32)
        array[0, 3, 4, 5], array[0, 9, 9, 0] = np.inf, np.nan
        filter = cases.weights(outputs, 3, 3, image[-1])
        y = cases.g.convolution(cases.feed(array), filter, pads=pads, layout="NHWC")
        cases.save(cases.g.add(y, cases.input(*y.shape)))
    source = c_source(cases.check(backend))
    assert ".size = 4" in source and ".size = 2" in source


def test_attention(cases, backend):
    g, x = cases.g, cases.input

    def heads(value, perm):
        return g.transpose(g.reshape(value, [2, -1, 3, value.shape[-1] // 3]), perm)

    q, k, v = heads(x(2, 53, 60), [0, 2, 1, 3]), x(2, 67, 60), heads(x(2, 67, 21), [0, 2, 1, 3])
    mask = np.where(cases.random.random((2, 1, 53, 67)) < 0.3, -np.inf, 0).astype(np.float32)
    mask[0, 0, 5] = -np.inf
    for clears_nan in (False, True):
        scores = g.matmul(g.mul(q, 0.3 + clears_nan), heads(k, [0, 2, 3, 1]))
        weights = g.softmax(g.add(g.div(scores, 2), cases.feed(mask)))
        weights = g.where(g.isnan(weights), 0, weights) if clears_nan else weights
        cases.save(g.transpose(g.matmul(weights, v), [0, 2, 1, 3]))
    joined = g.transpose(g.reshape(x(1, 10, 48), [1, 10, 3, 2, 8]), [2, 0, 3, 1, 4])
    q, k, v = (g.gather(joined, g.constant("i", np.array(i))) for i in range(3))
    cases.save(g.matmul(g.softmax(g.matmul(q, k, False, True)), v))
    joined = x(5, 12)
    q, k, v = (g.slice(joined, [0, i], [5, i + 4]) for i in (0, 4, 8))
    cases.save(g.matmul(g.softmax(g.matmul(q, k, True)), v, False, True))
    program = cases.check(backend)
    assert in_c(program) == ["CAttention"] * 4 and not in_numpy(program)


def test_pools_and_rows(cases, backend):
    g, x = cases.g, cases.input
    window = {"strides": [2, 3], "pads": [1, 0, 1, 1], "ceil_mode": True, "layout": "NHWC"}
    image = cases.random.standard_normal((2, 10, 11, 71), np.float32)
    image[0, 1, 1, 3] = np.nan
    cases.save(g.max_pool(cases.feed(image), [3, 2], dilations=[1, 2], **window).result)
    for counts in (False, True):
        cases.save(g.avg_pool(x(2, 10, 11, 5), [3, 3], count_include_pads=counts, **window))
    cases.save(g.adaptive_avg_pool(x(2, 5, 3, 19), [1, 1], "NHWC"))
    rows = cases.random.standard_normal((300, 77), np.float32) * 30
    rows[0], rows[1, 3], rows[2, 76], rows[3, :9] = -np.inf, np.nan, np.inf, -np.inf
    cases.save(g.softmax(cases.feed(rows)), g.log_softmax(cases.feed(rows)))
    cases.save(g.layer_normalization(x(40, 3, 7), x(3, 7), x(3, 7), 1))
    cases.save(g.layer_normalization(x(3, 64), x(64)))
    cases.save(g.sum(x(3, 5001), [1]), g.mean(x(2, 9, 11, 37), [1, 2]), g.sum(x(70, 3), [0, 1]))
    assert not in_numpy(cases.check(backend))


def test_copies(cases, backend):
    for shape, perm in [
        ((37, 53), [1, 0]),
        ((2, 3, 40, 33), [0, 2, 3, 1]),
        ((3, 4, 5, 6), [3, 1, 0, 2]),
        ((3, 4, 5, 6), [0, 2, 1, 3]),
    ]:
        cases.save(cases.g.transpose(cases.input(*shape), perm))
    whole = cases.feed(np.arange(24, dtype=np.int16).reshape(2, 3, 4))
    cases.save(cases.g.transpose(whole, [1, 0, 2]), cases.g.transpose(whole, [2, 1, 0]))
    cases.save(cases.g.slice(whole, [0, 1, 1], [2, 3, 4], [1, 1, 2]))
    cases.save(cases.g.concat([cases.input(300, 37), cases.input(300, 64)], 1))
    cases.save(cases.g.insert_tensor(cases.input(5, 9), cases.input(2, 3), [1, 2], steps=[2, 3]))
    assert in_numpy(cases.check(backend, share=0)) <= {"Copy"}


def test_standard_instructions_have_c_forms_without_optimization(cases):
    g, x = cases.g, cases.input
    members = {"layout": "NHWC", "fused_activation": "leaky_relu", "fused_activation_args": [0.1]}
    y = g.convolution(x(1, 5, 5, 3), cases.weights(4, 2, 2, 3), x(4), **members)
    cases.save(g.matmul(g.fully_connected(y, x(4, 6), x(6)), x(6, 2)))
    found = in_c(cases.check("c", optimize=False))
    assert found == ["Convolution", "FullyConnected", "MatMul", "Copy"]


def test_what_has_no_c_form_runs_in_numpy(cases):
    g, empty = cases.g, cases.input(2, 0)
    cases.save(g.matmul(empty, empty, False, True), g.relu(g.det(g.abs(cases.input(5, 2, 2)))))
    program = cases.check("c")
    assert in_numpy(program) == {"MatMul", "Det"}
    assert in_c(program) == ["Abs", "Relu"]


@pytest.mark.parametrize("family", random_kernels.FAMILIES)
@pytest.mark.parametrize(
    ("seed", "compiler"), [(0, None), (1, without("avx512f")), (2, without("avx"))]
)
def test_random_kernels(family, seed, compiler):
    random_kernels.check(seed, CBackend(5, compiler), [family])


def test_random_kernels_stay_within_their_operands():
    # The same checks compile faster as calls than inline.
    as_calls = "--param=asan-instrumentation-with-call-threshold=0"
    random_kernels.check(3, Isolated(f"cc -fsanitize=address {as_calls} -march=native"))


def test_a_total_of_doubles_builds_under_the_sanitizer(cases):
    cases.save(cases.g.mean(cases.input(80, 9), [1]), share=1e-6)
    assert not in_numpy(cases.check(Isolated("cc -fsanitize=address")))
