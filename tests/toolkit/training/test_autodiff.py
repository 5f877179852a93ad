import numpy as np
import pytest

import nodegen_runtime as rt
from helpers import new_builder, run
from op_checks import check, check_gradients, normal


def gradient(build):
    """A builder of the gradient of the sum of `build`, with respect to its first input."""

    def differentiated(g, x, *rest):
        result = build(g, x, *rest)
        return g.gradients(g.sum(result, range(result.ndim)), [x])[0]

    return differentiated


def test_repeated_indices_add_up():
    check(gradient(lambda g, x, i: g.gather(x, i)), [normal(2), [0, 0]], [2, 0])


def test_the_rest_of_a_slice_gets_zeros():
    check(gradient(lambda g, x: g.slice(x, [1], [2])), [normal(3)], [0, 1, 0])


def test_a_sum_over_a_middle_axis():
    check(gradient(lambda g, x: g.sum(x, [1])), [normal(2, 3, 4)], np.ones((2, 3, 4)))


@pytest.mark.parametrize("op", ["add", "sub", "mul", "div", "pow", "maximum", "minimum", "prelu"])
@pytest.mark.parametrize("shapes", [[(2, 1, 4), (3, 1)], [(), (2, 3)], [(0, 3), (1,)]])
def test_broadcast_axes_are_summed(op, shapes):
    lhs, rhs = abs(normal(*shapes[0])) + 0.5, normal(*shapes[1])
    check_gradients(lambda g, a, b: getattr(g, op)(a, b), lhs, rhs)


def test_shared_inputs():
    def build(g, x, w):
        hidden = g.tanh(g.matmul(x, w))
        square = g.matmul(hidden, hidden, transpose_rhs=True)
        return g.where(g.gt(x, 0), g.matmul(square, g.mul(x, x)), g.sub(x, g.exp(x)))

    check_gradients(build, normal(2, 3), normal(3, 4))


@pytest.mark.parametrize(
    "build",
    [
        lambda g, x, w: g.tanh(g.fully_connected(x, w)),
        lambda g, x, w: g.mul(g.softmax(g.matmul(x, w)), g.log_softmax(g.matmul(x, w), 0)),
        lambda g, x, w: g.gelu(g.layer_normalization(x, g.mean(w, [1]))),
        lambda g, x, w: g.sigmoid(
            g.slice(g.concat([g.transpose(x, [1, 0]), w], 1), [0, 1], [2, 4])
        ),
        lambda g, x, w: g.sin(g.pad(g.prod(x, [1]), [1, 1])),
    ],
)
def test_second_derivatives(build):
    check_gradients(gradient(build), normal(2, 3), normal(3, 4))


def test_a_third_derivative():
    x = normal(3)
    check(gradient(gradient(gradient(lambda g, x: g.sin(x)))), [x], -np.cos(x))


def test_unrelated_and_integer_values_get_zeros():
    def build(g, x, other, i):
        return g.gradients(g.sum(g.gather(x, i), [0]), [other, i])

    other, indices = run(build, normal(3), np.float32([1, 2]), [1])
    np.testing.assert_array_equal(other, np.float32([0, 0]), strict=True)
    np.testing.assert_array_equal(indices, np.int64([0]), strict=True)


def test_the_gradient_of_an_inner_value():
    def build(g, x):
        inner = g.mul(x, 3)
        return g.gradients(g.sum(g.mul(inner, inner), [0]), [inner, x])

    check(build, [[1.0, 2.0]], [[6, 12], [18, 36]])


def test_only_what_is_asked_for_is_built():
    g = new_builder()
    x, w = g.placeholder("x", "float32", (2,)), g.placeholder("w", "float32", (2,))
    opaque = g.external_function_call([x], result_type=x.type, function_name="preprocess")
    g.gradients(g.sum(g.mul(g.exp(opaque), w), [0]), [w])
    grads = [node.kind for node in g.function.nodes if node.kind.endswith("Grad")]
    assert grads == ["BatchedReduceAddGrad", "MulGrad"]


def test_an_op_without_a_gradient_is_named_and_nothing_is_left_behind():
    g = new_builder()
    x = g.placeholder("x", "float32", (2,))
    loss = g.sum(g.external_function_call([x], result_type=x.type, function_name="opaque"), [0])
    before = str(g.function)
    with pytest.raises(rt.GraphError, match="ExternalFunctionCall has no gradient"):
        g.gradients(loss, [x])
    assert str(g.function) == before


def test_a_gradient_instruction_has_no_gradient():
    twice = gradient(gradient(lambda g, x: g.exp(g.topk(x, 2).values)))
    with pytest.raises(rt.GraphError, match="TopKGrad has no gradient"):
        run(twice, normal(1, 1, 3))


def test_bad_arguments():
    g = new_builder()
    x = g.placeholder("x", "float32", (2,))
    foreign = new_builder().placeholder("y", "float32", ())
    with pytest.raises(rt.GraphError, match="the loss must be one float"):
        g.gradients(x, [x])
    with pytest.raises(rt.GraphError, match="expected a list"):
        g.gradients(g.sum(x, [0]), x)
    with pytest.raises(rt.GraphError, match="not a value of function 'main'"):
        g.gradients(foreign, [x])
