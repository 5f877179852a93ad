"""Programs whose sizes vary."""

import gc
import multiprocessing
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import numpy as np
import pytest

import nodegen_runtime as rt
from helpers import kinds, new_builder
from nodegen_runtime.graph import ordering
from nodegen_toolkit import text

N = rt.Dim("n", max=5000)
BOTH = pytest.mark.parametrize("backend", ["interpreter", "c"])


def floats(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def summing():
    g = new_builder()
    x, y = g.placeholder("x", "float32", (N, 2)), g.placeholder("y", "float32", (2 * N + 1,))
    g.save("z", g.concat([g.sum(x, [1]), y]))
    return g.function


@BOTH
def test_one_program_serves_each_size_up_to_the_bound(backend):
    program = rt.compile(summing(), backend)
    assert str(program.outputs["z"]) == "float32[3 * n + 1]"
    for n in (3, 0, 5000, 1, 77):
        x, y = floats(n, 2), floats(2 * n + 1)
        np.testing.assert_allclose(program.run({"x": x, "y": y})["z"], [*x.sum(1), *y], 1e-6)
    assert program.compilations == 1


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        ((5001, 2), (10003,), "axis 0 of 'x': n is 5001, past its `max` of 5000"),
        ((3, 2), (8,), r"axis 0 of 'y' has size 8, but must be 2 \* n \+ 1, and n is 3 in 'x'"),
        ((3, 3), (7,), r"feed 'x': expected float32\[n, 2\], found float32\[3, 3\]"),
    ],
)
def test_feeds_that_do_not_fit(x, y, message):
    with pytest.raises(rt.RunError, match=message):
        rt.compile(summing()).run({"x": floats(*x), "y": floats(*y)})


def test_one_name_is_one_dim():
    g = new_builder()
    g.save("y", g.placeholder("x", "float32", (N, rt.Dim("n", max=9))))
    with pytest.raises(rt.GraphError, match="two Dims are named 'n'"):
        rt.compile(g.function)


def test_a_size_that_an_op_refuses_is_named_with_the_op():
    g = new_builder()
    g.save("y", g.slice(g.placeholder("x", "float32", (N,)), [0], [4], name="head"))
    program = rt.compile(g.function)
    with pytest.raises(rt.RunError, match=r"does not take n = 3: %head: Slice: requires starts"):
        program.run({"x": floats(3)})
    assert program.run({"x": floats(9)})["y"].tolist() == floats(9)[:4].tolist()


def broadcasting():
    """The sum takes equal sizes, or one of 1, and these need different programs."""
    g = new_builder()
    n, m = rt.Dim("n", example=6), rt.Dim("m", example=6)
    x, y = g.placeholder("x", "float32", (n, 64)), g.placeholder("y", "float32", (m, 64))
    g.save("z", g.matmul(g.add(x, y), g.transpose(g.constant("w", floats(80, 64)), [1, 0])))
    return g.function


@BOTH
def test_a_broken_guard_compiles_a_variant_that_shares_the_weights(backend):
    program, addresses = rt.compile(broadcasting(), backend), set()
    for n, m in [(3, 3), (9, 9), (4, 1), (7, 1), (2, 2)]:
        x, y = floats(n, 64), floats(m, 64)
        found = program.run({"x": x, "y": y})["z"]
        np.testing.assert_allclose(found, (x + y) @ floats(80, 64).T, atol=1e-4)
        addresses |= {weight.payload.ctypes.data for weight in program.ir.constants}
    assert program.compilations == 2 and len(addresses) == 1


def test_compiling_a_variant_does_not_hold_up_runs_of_another():
    is_compiling, may_go_on = threading.Event(), threading.Event()

    def observer(stage, subject):
        if threading.current_thread() is not threading.main_thread():
            is_compiling.set()
            assert may_go_on.wait(60)

    program = rt.compile(broadcasting(), observer=observer)
    with ThreadPoolExecutor(1) as pool:
        slow = pool.submit(program.run, {"x": floats(4, 64), "y": floats(1, 64)})
        assert is_compiling.wait(60)
        assert program.run({"x": floats(2, 64), "y": floats(2, 64)})["z"].shape == (2, 80)
        may_go_on.set()
        assert slow.result()["z"].shape == (4, 80)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@BOTH
def test_a_child_that_is_forked_during_a_compilation_compiles_for_itself(backend):
    is_compiling, may_go_on = threading.Event(), threading.Event()
    feeds = {"x": floats(4, 64), "y": floats(1, 64)}

    def observer(stage, subject):
        if threading.current_thread() is not threading.main_thread():
            is_compiling.set()
            assert may_go_on.wait(60)

    def in_child():
        expected = (feeds["x"] + feeds["y"]) @ floats(80, 64).T
        np.testing.assert_allclose(program.run(feeds)["z"], expected, atol=1e-4)
        assert gc.isenabled()

    program = rt.compile(broadcasting(), backend, observer=observer)
    thread = threading.Thread(target=program.run, args=[feeds])
    child = multiprocessing.get_context("fork").Process(target=in_child, daemon=True)
    thread.start()
    assert is_compiling.wait(60)
    child.start()
    may_go_on.set()
    thread.join()
    child.join(60)
    assert child.exitcode == 0


@BOTH
def test_threads_run_different_sizes_at_once(backend):
    program = rt.compile(summing(), backend)

    def is_right(n):
        x, y = floats(n, 2), floats(2 * n + 1)
        return np.allclose(program.run({"x": x, "y": y})["z"], [*x.sum(1), *y])

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(is_right, [n * 997 % 5000 for n in range(40)]))


def test_a_pickled_program_still_takes_any_size():
    program = pickle.loads(pickle.dumps(rt.compile(summing())))
    assert program.run({"x": floats(4, 2), "y": floats(9)})["z"].shape == (13,)


@BOTH
def test_a_size_that_is_found_needs_no_compilation_and_no_bound(backend):
    g = new_builder()
    x, count = g.placeholder("x", "float32", (rt.Dim("n"),)), rt.Dim("count", example=2)
    kept = g.compress(x, g.gt(x, 0), count)
    g.save("outer", g.mul(g.reshape(kept, (count, 1)), kept))
    program = rt.compile(g.function, backend)
    for x in (floats(5), -np.ones(3, "f"), floats(900), floats(2)):
        found = program.run({"x": x})["outer"]
        np.testing.assert_array_equal(found, np.outer(x[x > 0], x[x > 0]), strict=True)
    assert program.compilations == 1


def test_a_run_that_outgrows_its_memory_changes_the_state_once():
    g = new_builder()
    total, size = g.placeholder("total", "int64", ()), rt.Dim("size", example=1)
    g.save(total, g.add(total, 1))
    g.measure(g.mul(total, 100_000), size)
    g.save("steps", g.arange(size))
    bindings = rt.Bindings()
    bindings["total"] = np.array(1)
    steps = rt.compile(g.function).run({}, bindings)["steps"]
    assert (bindings["total"], len(steps)) == (2, 100_000)


def test_a_found_size_past_its_bound():
    g = new_builder()
    g.save("y", g.nonzero(g.placeholder("x", "float32", (5,)), rt.Dim("count", max=3)))
    with pytest.raises(rt.RunError, match="count is 5, past its `max` of 3"):
        rt.compile(g.function).run({"x": np.ones(5, "f")})


def test_folding_beside_a_found_size_does_not_look_at_all_nodes_each_time(monkeypatch):
    def nodes_looked_at(folds):
        g = new_builder()
        x = g.placeholder("x", "float32", [4])
        x = g.compress(x, g.gt(x, 0), rt.Dim("kept"))
        for number in range(folds):
            x = g.leaky_relu(g.add(x, g.exp(g.scalar(number / folds, "float32"))), 0.5)
        g.save("y", x)
        with monkeypatch.context() as patch:
            patch.setattr(ordering, "dims_in", spy := Mock(wraps=ordering.dims_in))
            rt.compile(g.function)
        return spy.call_count

    assert 0 < nodes_looked_at(40) <= 2.2 * nodes_looked_at(20)


def test_a_training_step_takes_any_batch():
    g = new_builder()
    x, w = g.placeholder("x", "float32", (N, 3)), g.placeholder(
        "w", "float32", (3,), trainable=True
    )
    loss = g.sum(g.mean(g.mul(x, w), [1]), [0])
    program = rt.compile(g.differentiate(loss, learning_rate=1, batch_size=N))
    for n in (2, 7):
        found = program.run({"x": floats(n, 3), "w": floats(3)})["w"]
        np.testing.assert_allclose(found, floats(3) - floats(n, 3).mean(0) / 3, 1e-5)
    assert program.compilations == 1


def test_repeated_keys_are_attended_to_without_copies():
    g = new_builder()
    query, mask = g.placeholder("q", "float32", (2, 6, 3, 8)), g.placeholder("m", "float32", (N,))
    key, value = (
        g.reshape(
            g.broadcast(g.placeholder(name, "float32", (2, 2, 1, N, 8)), (2, 2, 3, N, 8)),
            (2, 6, N, 8),
        )
        for name in "kv"
    )
    weights = g.softmax(g.add(g.matmul(query, g.transpose(key, [0, 1, 3, 2])), mask))
    g.save("y", g.transpose(g.matmul(weights, value), [0, 2, 1, 3]))
    program = rt.compile(g.function, "c")
    assert kinds(program) == ["CAttention"]
    for n in (2, 70):
        q, k, m = floats(2, 6, 3, 8), floats(2, 2, 1, n, 8), floats(n)
        keys = np.repeat(k[:, :, 0], 3, axis=1)
        scores = np.exp(q @ keys.transpose(0, 1, 3, 2) + m)
        expected = (scores / scores.sum(-1, keepdims=True) @ (keys + 1)).transpose(0, 2, 1, 3)
        found = program.run({"q": q, "k": k, "v": k + 1, "m": m})["y"]
        np.testing.assert_allclose(found, expected, atol=1e-5)


def test_a_run_that_starts_again_calls_each_external_function_once():
    g, batches = new_builder(), iter([[1, 1, 1], [4, 0, 0], [0, 5, 6], [7, 8, 0]])
    first, second = (
        g.external_function_call(result_type=rt.TensorType("float32", [3]), function_name="next")
        for _ in range(2)
    )
    # Both sizes have the same example, so another variant has to broadcast.
    kept = [g.compress(x, g.gt(x, 0), rt.Dim(x.name, example=2)) for x in (first, second)]
    g.save("y", g.add(*kept))
    externals = {"next": lambda: np.float32(next(batches))}
    program = rt.compile(g.function, externals=externals)
    assert [program.run()["y"].tolist() for _ in range(2)] == [[5, 5, 5], [12, 14]]


@BOTH
def test_a_dim_that_only_a_guard_has_leaves_the_others_their_sizes(backend):
    module = text.loads("""
    dim a
    dim n
    %unread = placeholder : float32[a]
    %x = placeholder : float32[n]
    %y = placeholder : float32[n]
    function main {
      %negated = Neg(%x)
      Save(%negated, %y)
      assume "a >= 2"
    }
    """)
    program = rt.compile(module.functions["main"], backend)
    assert program.run({"unread": floats(2), "x": floats(5)})["y"].tolist() == (-floats(5)).tolist()
