"""Running programs: feeds, state, predicates, hooks, threads and backends."""

import json
import pickle
import re
import tracemalloc
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import numpy as np
import pytest

import nodegen_ops as ops
import nodegen_runtime as rt
from helpers import kinds, new_builder
from nodegen_runtime.tensor import DTYPES

X = np.array([1, 4, 9], np.float32)


@pytest.fixture
def g():
    g = new_builder()
    x = g.placeholder("input", "float32", [3])
    g.save("y", g.add(g.sqrt(x, name="root"), x))
    return g


@pytest.mark.parametrize(
    "feeds, message",
    [
        ({"inptu": X}, "no placeholder is named 'inptu'; did you mean 'input'?"),
        ({}, "missing a feed or binding for 'input' (float32[3])"),
        ({"input": X[:2]}, "feed 'input': expected float32[3], found float32[2]"),
        ({"input": X.astype(float)}, "expected float32[3], found float64[3]"),
        ({"input": [1, 2, 3]}, "found a list, not a NumPy array"),
        (X, "feeds must map names to arrays"),
    ],
)
def test_a_wrong_feed_is_named(g, feeds, message):
    with pytest.raises(rt.RunError, match=re.escape(message)):
        rt.compile(g.function).run(feeds)


def test_a_later_run_changes_neither_results_nor_feeds(g):
    program, feed = rt.compile(g.function), np.repeat(X, 2)[::2]
    first = program.run({"input": feed})
    program.run({"input": 0 * X})
    np.testing.assert_equal([first["y"], feed], [[2, 6, 12], X])


def test_bindings_are_updated_where_they_are():
    g = new_builder()
    count = g.placeholder("count", "int64", [2])
    g.save(count, g.add(count, 1))
    program = rt.compile(g.function)
    first, second = rt.Bindings({"count": [0, 10]}), rt.Bindings({"count": [5, 5]})
    live = first["count"]
    assert [program.run(bindings=each) for each in (first, second, first)] == [{}] * 3
    assert (live.tolist(), second["count"].tolist()) == ([2, 12], [6, 6])
    assert (kinds(program), program.activation_bytes) == (["Add"], 0)
    with pytest.raises(rt.RunError, match="both fed and bound"):
        program.run({"count": live}, first)


def test_setting_a_binding_changes_no_array_that_the_caller_holds():
    b, other = rt.Bindings({"u": [1, 2], "v": [3, 4], "w": [5, 6]}), rt.Bindings({"w": [7, 8]})
    b["w"], b["v"] = b["v"], b["w"]
    assert (b["w"].tolist(), b["v"].tolist()) == ([3, 4], [5, 6])
    b["u"], b["v"], b["w"], other["w"] = other["w"], b["u"], b["v"][::-1], b["w"]
    assert [each.tolist() for each in (*b.values(), other["w"])] == [[7, 8], [1, 2], [6, 5], [3, 4]]
    part = b["u"][1:]
    b["u"] = [0, 0]
    assert part.tolist() == [8]


def test_a_binding_keeps_its_memory_where_nobody_can_tell():
    g = new_builder()
    count = g.placeholder("count", "int64", [2])
    g.save(count, g.add(count, 1))
    program, bindings = rt.compile(g.function), rt.Bindings({"count": [0, 10]})
    program.run(bindings=bindings)
    address = bindings["count"].ctypes.data
    bindings["count"] = bindings["count"] * 2
    live = bindings["count"]
    bindings["count"] += 1
    program.run(bindings=bindings)
    assert (live.tolist(), live.ctypes.data) == ([4, 24], address)


def test_a_checkpoint_keeps_bfloat16_and_says_what_it_cannot_keep(tmp_path):
    weights = np.float32([1.5, -3e38]).astype(DTYPES["bfloat16"])
    np.savez(tmp_path / "checkpoint.npz", **rt.Bindings({"w": weights}))
    with np.load(tmp_path / "checkpoint.npz") as saved:
        restored = rt.Bindings(saved)["w"]
    assert (restored.dtype, restored.tolist()) == (weights.dtype, weights.tolist())
    narrow = rt.Bindings({"w": np.int8([-8, 7]).astype(DTYPES["int4"])})
    np.savez(tmp_path / "narrow.npz", **narrow)
    with np.load(tmp_path / "narrow.npz") as saved, pytest.raises(rt.RunError, match="a pickle"):
        rt.Bindings(saved)
    assert pickle.loads(pickle.dumps(narrow))["w"].tolist() == [-8, 7]


@pytest.mark.parametrize("optimize", [False, True])
def test_a_false_predicate_skips_and_is_computed_first(optimize):
    g = new_builder()
    x, at = g.placeholder("x", "float32", [3]), g.placeholder("at", "int64", [])
    picked = g.gather(x, at)
    picked.node.set_predicate(g.lt(at, 3))
    g.save("y", g.where(g.lt(at, 3), picked, -1))
    program = rt.compile(g.function, optimize=optimize)
    assert [program.run({"x": X, "at": np.int64(at)})["y"] for at in (2, 7)] == [9, -1]


def test_a_skipped_node_adds_nothing_to_a_gradient():
    g = new_builder()
    x, flag = g.placeholder("x", "float32", [3]), g.placeholder("flag", "bool", [])
    with g.predicated(flag):
        square = g.mul(x, x)
    g.save("dx", *g.gradients(g.sum(g.where(flag, square, x), [0]), [x]))
    program = rt.compile(g.function)
    found = [program.run({"x": X, "flag": np.bool_(flag)})["dx"] for flag in (True, False)]
    np.testing.assert_equal(found, [2 * X, [1, 1, 1]])


def test_a_hook_sees_each_instruction_and_can_take_over(g):
    class Override(rt.Hook):
        def __init__(self):
            self.seen = []

        def before(self, inst, memory):
            if inst.kind == "Sqrt":
                memory[inst.result][...] = 100
            return inst.kind == "Sqrt"

        def after(self, inst, memory):
            self.seen.append((inst.name, memory[inst.result][0]))

    hook = Override()
    rt.compile(g.function).run({"input": X}, hook=hook)
    assert hook.seen == [("root", 100), ("add", 101)]


def test_a_hook_that_is_an_empty_list_is_called(g):
    class Names(list, rt.Hook):
        def after(self, inst, memory):
            self.append(inst.name)

    hook = Names()
    rt.compile(g.function).run({"input": X}, hook=hook)
    assert hook == ["root", "add"]


def test_debug_mode_names_the_first_nan_and_reads_of_unwritten_memory(g):
    with pytest.raises(rt.RunError, match="Sqrt yields a NaN in %root"):
        rt.compile(g.function).run({"input": -X}, debug=True)
    g.save("z", g.exp(g.touch([2])))
    with pytest.raises(rt.RunError, match="Exp yields a NaN"):
        rt.compile(g.function).run({"input": X}, debug=True)


def test_the_profile_as_a_table_and_a_trace(g, tmp_path):
    profile = rt.compile(g.function).profile({"input": X}, runs=2)
    assert re.search(r"numpy +Sqrt %root float32\[3\]", str(profile))
    profile.write_chrome_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [event["name"] for event in events] == ["Sqrt", "Add"] * 2


def test_a_failing_kernel_is_named_and_the_program_goes_on():
    g = new_builder()
    x, at = g.placeholder("x", "float32", [3]), g.placeholder("at", "int64", [])
    g.save("y", g.neg(g.gather(g.neg(x), at, name="pick")))
    program = rt.compile(g.function)
    with pytest.raises(rt.RunError, match=r"Gather: index 3 is out of range.*\n  in %pick = "):
        program.run({"x": X, "at": np.int64(3)})
    assert program.run({"x": X, "at": np.int64(1)}) == {"y": 4}


def test_threads_share_a_program():
    g = new_builder()
    x = g.placeholder("x", "float64", [200, 200])
    g.save("y", g.sum(g.matmul(g.add(x, 1), g.sub(x, 1)), [0, 1]))
    program = rt.compile(g.function)
    with ThreadPoolExecutor(4) as pool:
        found = pool.map(lambda n: program.run({"x": np.full((200, 200), n * 1.0)})["y"], range(60))
        assert list(found) == [(n * n - 1) * 200**3 for n in range(60)]


def test_many_runs_do_not_grow_memory(g):
    program = rt.compile(g.function)
    tracemalloc.start()
    try:
        for _ in range(10_000):
            program.run({"input": X})
        assert tracemalloc.get_traced_memory()[0] < 50_000
    finally:
        tracemalloc.stop()


def test_programs_and_modules_work_in_a_process_pool(g):
    assert str(pickle.loads(pickle.dumps(g.function.module))) == str(g.function.module)
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        program = pool.submit(rt.compile, g.function).result()
        assert pool.submit(program.run, {"input": X}).result()["y"].tolist() == [2, 6, 12]


def test_the_observer_sees_every_stage(g):
    seen = []
    rt.compile(g.function, observer=lambda stage, subject: seen.append(stage))
    assert tuple(seen) == rt.STAGES


def test_a_backend_chooses_lowerings_takes_nodes_and_verifies(g):
    class Picky(rt.Backend):
        def should_lower(self, node, has_case):
            return True

        def generate(self, irgen, node):
            if isinstance(node, ops.SqrtNode):
                builder = irgen.builder("nodegen_ops")
                builder.create_neg(irgen.allocate(node.result), irgen.buffer(node.input))
            return isinstance(node, ops.SqrtNode)

        def verify(self, ir):
            if any(inst.kind == "Exp" for inst in ir):
                raise rt.CompileError("no exponentials")

    x = g.function.module.placeholders["input"].result
    g.save("z", g.fully_connected(x, g.constant("w", np.ones((3, 2), np.float32))))
    assert kinds(rt.compile(g.function, Picky())) == ["Neg", "Add", "MatMul"]
    g.save("e", g.exp(x))
    with pytest.raises(rt.CompileError, match="no exponentials"):
        rt.compile(g.function, Picky())
    with pytest.raises(rt.CompileError, match="did you mean 'interpreter'"):
        rt.compile(g.function, "interpeter")


@pytest.mark.parametrize("options", [{"optimize": False}, {}, {"backend": "c"}])
def test_a_run_never_sees_another_runs_data(options):
    g = new_builder()
    x, flag = g.placeholder("x", "float32", (4,)), g.placeholder("flag", "bool", ())
    with g.predicated(flag):
        g.save("skipped save", g.neg(x))
        skipped = g.exp(x)
    g.save("skipped op", g.add(skipped, skipped))
    program = rt.compile(g.function, **options)
    feeds = {"x": np.zeros(4, np.float32), "flag": np.array(False)}
    first = program.run(feeds)
    program.run({"x": np.full(4, 7, np.float32), "flag": np.array(True)})
    np.testing.assert_equal(program.run(feeds), first)
    assert not first["skipped save"].any()


def test_nor_does_it_in_a_tensor_that_is_only_touched():
    g = new_builder()
    x = g.placeholder("x", "float32", (2,))
    g.save("part", g.neg(g.insert_tensor(g.touch([4]), x, [0])))
    g.save("other", g.abs(g.exp(g.concat([x, x]))))
    program, feeds = rt.compile(g.function), {"x": np.zeros(2, np.float32)}
    first = program.run(feeds)
    program.run({"x": np.float32([7, 8])})
    np.testing.assert_equal(program.run(feeds), first)
