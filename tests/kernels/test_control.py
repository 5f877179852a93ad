"""If, Loop and Scan against plain Python, and their gradients against finite differences."""

import numpy as np
import pytest

import nodegen_runtime as rt
from helpers import kinds, new_builder, run
from nodegen_toolkit import text

BOTH = pytest.mark.parametrize("backend", ["interpreter", "c"])


def function(build, *types):
    g = new_builder()
    parameters = [g.placeholder(f"in{place}", *type) for place, type in enumerate(types)]
    for place, value in enumerate(build(g, *parameters)):
        g.save(f"out{place}", value)
    return g.function


def branches(g, condition, x):
    return g.branch(
        condition,
        [x],
        then_branch=function(lambda g, x: [g.mul(x, x)], x.type),
        else_branch=function(lambda g, x: [g.tanh(x)], x.type),
    )


@BOTH
@pytest.mark.parametrize("condition", [True, False])
def test_if(backend, condition):
    x = np.float32([1, -2])
    (found,) = run(branches, condition, x, backend=backend)
    np.testing.assert_allclose(found, x * x if condition else np.tanh(x), 1e-6)


def test_a_known_condition_leaves_one_branch():
    g = new_builder()
    g.save("y", branches(g, g.scalar(False, "bool"), g.placeholder("x", "float32", (2,)))[0])
    assert kinds(rt.compile(g.function)) == ["Tanh"]


def test_only_the_taken_branch_runs():
    def build(g, x, index):
        types = x.type, index.type
        picking = function(lambda g, x, index: [g.gather(x, index)], *types)
        summing = function(lambda g, x, index: [g.sum(x, [0])], *types)
        return g.branch(g.lt(index, 2), [x, index], then_branch=picking, else_branch=summing)

    assert [run(build, np.float32([3, 4]), index)[0] for index in (1, 9)] == [4, 7]


@BOTH
def test_a_loop_whose_state_grows(backend):
    def step(g, step, sequence):
        last = g.gather(sequence, -1)
        following = g.where(g.eq(g.remainder(last, 2), 0), g.div(last, 2), g.add(g.mul(last, 3), 1))
        return g.ne(following, 1), g.concat([sequence, g.reshape(following, [1])]), step

    g, body = new_builder(), function(step, ("int64", ()), ("int64", (rt.Dim("known"),)))
    start, limit = g.placeholder("start", "int64", (1,)), g.placeholder("limit", "int64", ())
    sequence, steps = g.loop(limit, True, [start], body=body, found=["steps", "length"])
    g.save("sequence", sequence)
    g.save("steps", steps)
    program = rt.compile(g.function, backend)
    for first, most in [(6, 100), (27, 1000), (27, 3), (5, 0)]:
        expected = [first]
        while expected[-1] != 1 and len(expected) <= most:
            expected.append(expected[-1] * 3 + 1 if expected[-1] % 2 else expected[-1] // 2)
        found = program.run({"start": np.array([first]), "limit": np.array(most)})
        assert found["sequence"].tolist() == expected
        assert found["steps"].tolist() == list(range(len(expected) - 1))
    assert program.compilations == 1


def test_a_body_that_does_not_fit_its_arguments():
    g = new_builder()
    body = function(lambda g, x: [x], ("float32", (3,)))
    with pytest.raises(rt.GraphError, match=r"'in0' of 'main' expects float32\[3\], found"):
        g.branch(True, [g.splat([2], 1)], then_branch=body, else_branch=body)


def recurrence(g, items, state, weights):
    def step(g, state, count, item, weights):
        (bent,) = branches(g, g.lt(count, 2), g.add(g.matmul(state, weights), item))
        return g.sin(bent), g.add(count, 1), g.mul(bent, item)

    body = function(step, state.type, ("int64", ()), ("float64", items.shape[1:]), weights.type)
    last, _, collected = g.scan([items], [state, g.scalar(0, "int64")], [weights], body=body)
    return g.add(g.sum(last, [0, 1]), g.sum(g.mul(collected, collected), [0, 1, 2]))


def plain_recurrence(items, state, weights):
    total = 0
    for count, item in enumerate(items):
        inner = state @ weights + item
        bent = inner * inner if count < 2 else np.tanh(inner)
        state, total = np.sin(bent), total + ((bent * item) ** 2).sum()
    return state.sum() + total


def test_one_gradient_program_serves_scans_of_any_length():
    g, shapes = new_builder(), {"items": (rt.Dim("n"), 2), "state": (1, 2), "weights": (2, 2)}
    inputs = [g.placeholder(name, "float64", shape) for name, shape in shapes.items()]
    for name, grad in zip(shapes, g.gradients(recurrence(g, *inputs), inputs), strict=True):
        g.save(f"{name}_grad", grad)
    program, random = rt.compile(g.function), np.random.default_rng(0)
    for length in (5, 0, 1, 3):
        feeds = {n: random.uniform(-1, 1, s) for n, s in (shapes | {"items": (length, 2)}).items()}
        found = program.run(feeds)
        for name, array in feeds.items():
            slopes = np.zeros(array.shape)
            for index in np.ndindex(array.shape):
                nudge = np.zeros(array.shape)
                nudge[index] = 1e-6
                up, down = (plain_recurrence(**feeds | {name: array + s * nudge}) for s in (1, -1))
                slopes[index] = (up - down) / 2e-6
            np.testing.assert_allclose(found[f"{name}_grad"], slopes, 1e-5, 1e-7)
    assert program.compilations == 1


@pytest.mark.parametrize(("backend", "example"), [("interpreter", 3), ("interpreter", 6), ("c", 6)])
def test_a_constant_argument_tells_the_size_of_its_parameter(backend, example):
    n = rt.Dim("n", example=example)
    table, total = ("float32", (n,)), ("float32", ())
    dividing = function(lambda g, total, table: [g.div(total, n)], total, table)
    summing = function(lambda g, item, table: [g.sum(g.mul(table, item), [0])], total, table)
    g = new_builder()
    x, flag = g.placeholder("x", "float32", (n,)), g.placeholder("flag", "bool", ())
    constant = g.constant("table", np.float32([1, 2, 3]))
    arguments = [g.sum(x, [0]), constant]
    g.save("mean", *g.branch(flag, arguments, then_branch=dividing, else_branch=dividing))
    g.save("sums", *g.scan([x], [], [constant], body=summing))
    found = rt.compile(g.function, backend).run({"x": np.full(6, 2, "f"), "flag": np.True_})
    assert found["mean"] == 4 and found["sums"].tolist() == [12] * 6


class OnIntegers(rt.Backend):
    """The interpreter, given each set of sizes as integers."""

    takes_varying_sizes = False


@pytest.mark.parametrize("backend", ["interpreter", OnIntegers()])
def test_a_found_size_keeps_its_place_when_the_sizes_that_it_stands_for_are_equal(backend):
    types = [("float32", (rt.Dim(name),)) for name in "abc"]
    first = function(lambda g, a, b, c: [a, a], *types)
    second = function(lambda g, a, b, c: [b, c], *types)
    step = function(lambda g, i, a, b: [g.lt(i, 9), b], ("int64", ()), *types[:2])
    g, n, m = new_builder(), rt.Dim("n", example=1), rt.Dim("m", example=1)
    x, y = g.placeholder("x", "float32", (n,)), g.placeholder("y", "float32", (m,))
    flag = g.placeholder("flag", "bool", ())
    both = g.branch(flag, [x, g.neg(x), y], then_branch=first, else_branch=second, found=["k"])
    (last,) = g.loop(2, flag, [x], [y], body=step, found=["length"])
    g.save("z", g.mul(g.concat([*both, last]), g.sum(g.add(x, y), [0])))
    program = rt.compile(g.function, backend)
    for n, m, is_first in [(1, 1, False), (1, 1, True), (2, 2, False), (1, 3, False), (3, 1, True)]:
        x, y = np.arange(n, dtype="f") + 1, np.arange(m, dtype="f") + 5
        expected = np.concatenate([x, x, y] if is_first else [-x, y, x]) * (x + y).sum()
        found = program.run({"x": x, "y": y, "flag": np.bool_(is_first)})["z"]
        assert found.tolist() == expected.tolist()
        assert kinds(rt.compile(text.loads(text.dumps(program.ir)))) == kinds(program)


def test_a_known_branch_that_refuses_its_sizes_fails_only_if_it_runs():
    vector = ("float32", (rt.Dim("n", example=8),))
    halves = function(lambda g, x: [g.sum(g.reshape(x, [2, -1]), [0, 1])], vector)

    def known(g, x):
        return g.branch(True, [x], then_branch=halves, else_branch=halves)

    def build(g, flag, x):
        summing = function(lambda g, x: [g.sum(x, [0])], x.type)
        return g.branch(flag, [x], then_branch=function(known, x.type), else_branch=summing)

    assert run(build, False, np.ones(3, "f")) == [3]
    with pytest.raises(rt.SizeError, match="does not take n = 3"):
        run(build, True, np.ones(3, "f"))


@BOTH
def test_an_assertion_and_its_gradient_fail_where_the_condition_is_false(backend):
    g = new_builder()
    x, holds = g.placeholder("x", "float32", (2,)), g.placeholder("holds", "bool", ())
    g.save("slope", *g.gradients(g.sum(g.assert_that(x, holds, "too short"), [0]), [x]))
    program = rt.compile(g.function, backend)
    assert program.run({"x": np.ones(2, "f"), "holds": np.True_})["slope"].tolist() == [1, 1]
    with pytest.raises(rt.SizeError, match="Assert: too short"):
        program.run({"x": np.ones(2, "f"), "holds": np.False_})


def test_a_body_cannot_use_the_size_that_its_own_loop_finds():
    steps = rt.Dim("steps")
    body = function(lambda g, step: [g.lt(step, 9), g.add(step, steps)], ("int64", ()))
    with pytest.raises(rt.RunError, match="no feed tells the size 'steps'"):
        run(lambda g, count: g.loop(count, True, body=body, found=[steps]), 3)
