"""Buffer sharing, dead stores and the arena."""

import numpy as np
import pytest

import nodegen_runtime as rt
import random_graphs
from helpers import kinds, new_builder, run
from nodegen_runtime.ir import arena

X = np.arange(12, dtype=np.float32).reshape(4, 3) - 5


def compiled(build):
    """The optimized program, after checking it against the unoptimized one with poison on."""
    g = new_builder()
    built = build(g, g.placeholder("x", "float32", X.shape))
    for index, value in enumerate(built if isinstance(built, list) else [built]):
        g.save(f"out{index}", value)
    program = rt.compile(g.function)
    expected = rt.compile(g.function, optimize=False).run({"x": X})
    np.testing.assert_equal(program.run({"x": X}, debug=True), expected)
    return program


@pytest.mark.parametrize("seed", range(0, 300, 50))
def test_random_graphs_keep_their_results(seed):
    for each in range(seed, seed + 50):
        random_graphs.check(each)


def test_a_chain_runs_in_one_buffer():
    program = compiled(lambda g, x: g.exp(g.tanh(g.neg(g.relu(g.sin(x))))))
    assert kinds(program) == ["Sin", "Relu", "Neg", "Tanh", "Exp"]
    assert len(program.plan.blocks) == 1


def test_reshapes_and_contiguous_slices_and_concats_copy_nothing():
    def build(g, x):
        rows = g.slice(g.exp(x), [1, 0], [3, 3])
        return g.sum(g.concat([g.reshape(g.sin(rows), [6]), g.sum(x, [0])]), [0])

    assert sorted(kinds(compiled(build))) == ["BatchedReduceAdd"] * 2 + ["Exp", "Sin"]


def test_an_insert_leaves_the_value_that_it_copied_alone():
    def build(g, x):
        y = g.neg(x)
        return [g.insert_tensor(y, g.splat([1, 3], 9), [1, 0]), y]

    inserted, original = run(build, X)
    assert (inserted[1] == 9).all() and (original == -X).all()


def test_a_slice_of_a_slice_adds_the_offsets():
    found = run(lambda g, x: g.neg(g.slice(g.slice(g.neg(x), [1, 0], [4, 3]), [1, 0], [2, 3])), X)
    np.testing.assert_equal(found, X[2:3])


def test_a_copy_between_two_parts_of_one_buffer_stays():
    def build(g, x):
        y = g.neg(x)
        return g.insert_tensor(y, g.slice(y, [0, 0], [2, 3]), [2, 0])

    np.testing.assert_equal(run(build, X), -X[[0, 1, 0, 1]])


def test_a_buffer_lives_as_long_as_its_views():
    def build(g, x):
        part = g.slice(g.exp(x), [3, 0], [4, 3])
        return g.add(g.sum(g.sin(g.transpose(x, [1, 0])), [1]), part)

    assert "ExtractTensor" not in kinds(compiled(build))


def test_empty_temporaries_are_allocated_and_freed():
    g = new_builder()
    x = g.placeholder("x", "float32", [0, 3])
    g.save("y", g.sum(g.add(g.exp(x), g.sin(x)), [0]))
    for optimize in (False, True):
        program = rt.compile(g.function, optimize=optimize)
        assert program.run({"x": X[:0]})["y"].tolist() == [0, 0, 0]


def test_an_argmax_that_nobody_reads_is_not_computed():
    program = compiled(lambda g, x: g.max_pool(g.reshape(x, [1, 4, 3]), [2]).result)
    assert [inst.argmax for inst in program.ir.body] == [None]


def test_a_store_that_is_overwritten_goes():
    g = new_builder()
    x = g.placeholder("x", "float32", [2])
    g.save("y", g.exp(x))
    g.save("y", g.sin(x))
    assert kinds(rt.compile(g.function)) == ["Sin"]


@pytest.mark.parametrize("plan", [arena._sweep, arena._lowest_fit])
@pytest.mark.parametrize("seed", range(5))
def test_blocks_that_live_together_never_overlap(plan, seed):
    random = np.random.default_rng(seed)
    times = np.sort(random.permutation(200).reshape(100, 2)).tolist()
    blocks = [arena.Block(i, 64 * int(random.integers(9)), *life) for i, life in enumerate(times)]
    size, offsets = plan(blocks)
    for now in range(200):
        live = sorted(
            (offsets[b.buffer], b.size) for b in blocks if b.start <= now <= b.end and b.size
        )
        limits = [start for start, _ in live[1:]] + [size]
        assert all(start + n <= limit for (start, n), limit in zip(live, limits, strict=False))


def test_an_arena_past_the_limit_is_refused():
    g = new_builder()
    g.save("y", g.sum(g.splat([1 << 20, 1 << 20], 1), [0, 1]))
    with pytest.raises(rt.CompileError, match="past its limit"):
        rt.compile(g.function)
