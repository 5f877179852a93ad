"""The backend as a user meets it: options, errors, the cache, threads and packs."""

import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import nodegen_c_ops
import nodegen_runtime as rt
import random_graphs
from helpers import kinds, new_builder, run
from nodegen.cli import main
from nodegen_c_reference.scalar import ScalarProgram
from nodegen_toolkit.c_backend import CBackend, c_source

X = np.random.default_rng(0).standard_normal((200, 96), np.float32)
W = np.random.default_rng(1).standard_normal((96, 130), np.float32)
EXPECTED = np.maximum(X.astype(float) @ W, 0)
SCRIPT = """
import numpy as np, nodegen_runtime as rt
from nodegen_ops import GraphBuilder
g = GraphBuilder(rt.Module().create_function("main"))
x = g.placeholder("x", "float32", (300, 300))
g.save("y", g.matmul(x, x))
program = rt.compile(g.function, "c")
def is_right():
    return (program.run({"x": np.ones((300, 300), np.float32)})["y"] == 300).all()
assert is_right()
"""


def layer(name="x"):
    g = new_builder()
    x = g.placeholder(name, "float32", X.shape)
    g.save("y", g.relu(g.matmul(x, g.constant(name + "w", W), name=name), name=name))
    return g.function


def python(code, **variables):
    return subprocess.run(
        [sys.executable, "-c", code], env=os.environ | variables, check=True, timeout=120
    )


@pytest.mark.parametrize("seed", range(12))
def test_random_graphs(seed):
    random_graphs.check(seed, "c")


def test_threads_share_a_program_and_a_pickle_keeps_it():
    program = pickle.loads(pickle.dumps(rt.compile(layer(), CBackend(threads=4))))
    assert ".threads = 4" in c_source(program)
    with ThreadPoolExecutor(3) as pool:
        results = pool.map(lambda i: program.run({"x": X * i})["y"] / i, range(1, 60))
        for result in results:
            np.testing.assert_allclose(result, EXPECTED, atol=1e-4)


def test_a_forked_child_can_run():
    python(
        SCRIPT + "import os\nif not os.fork(): os._exit(not is_right())\nassert not os.wait()[1]"
    )


def test_processes_fill_one_cache_at_once_and_then_only_read_it(tmp_path, quick_compiler):
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda _: python(SCRIPT, XDG_CACHE_HOME=str(tmp_path)), range(2)))
    folder = tmp_path / "nodegen" / "c"
    built = {path: path.stat().st_mtime_ns for path in folder.iterdir()}
    assert len(list(folder.glob("*.so"))) == 3 and all(path.is_file() for path in built)
    python(SCRIPT, XDG_CACHE_HOME=str(tmp_path))
    assert {path: path.stat().st_mtime_ns for path in folder.iterdir()} == built


@pytest.fixture
def quick_compiler(monkeypatch):
    """Optimizing is most of a build, and has no bearing on where its files are kept."""
    monkeypatch.setenv("CC", f"{os.environ.get('CC') or 'cc'} -O0")


def test_integers_become_doubles_without_optimization(quick_compiler):
    def build(g, x):
        return g.convert_to(g.neg(x), "float64")

    assert run(build, np.int32([3] * 20), backend="c").tolist() == [-3] * 20


def test_a_cache_that_cannot_be_made_gives_way_to_a_temporary_one(tmp_path, quick_compiler):
    (tmp_path / "file").touch()
    (tmp_path / "temporary").mkdir()
    python(SCRIPT, XDG_CACHE_HOME=str(tmp_path / "file"), TMPDIR=str(tmp_path / "temporary"))
    assert not list((tmp_path / "temporary").iterdir())


def test_truncated_files_in_the_cache_are_built_again(tmp_path, quick_compiler):
    python(SCRIPT, XDG_CACHE_HOME=str(tmp_path))
    libraries = {path: path.read_bytes() for path in tmp_path.rglob("*.so")}
    for path, whole in libraries.items():
        path.write_bytes(whole[: len(whole) // 2])
    python(SCRIPT, XDG_CACHE_HOME=str(tmp_path))
    assert [path.stat().st_size for path in libraries] == list(map(len, libraries.values()))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"compiler": "no-such-compiler"}, "needs a C compiler, and cannot run 'no-such-compiler'"),
        ({"compiler": "cc --no-such-flag"}, "the C compiler failed: cc .*--no-such-flag"),
        ({"compiler": "cc 'unclosed"}, "cannot read the compiler command"),
        ({"compiler": "-O2"}, "expected the name of a C compiler"),
        ({"compiler": "cc -U__SIZEOF_LONG__ -D__SIZEOF_LONG__=4"}, "needs a 64-bit machine"),
        ({"compiler": ["cc"]}, "compiler: expected a command as a string"),
        ({"threads": 0}, "threads: expected 1 to 256, found 0"),
        ({"precision": "int8"}, "precision: expected .float32. or .bfloat16., found .int8."),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(rt.CompileError, match=message):
        rt.compile(layer(), CBackend(**options))


def test_names_stay_out_of_the_source(tmp_path):
    name = '*/ #error "marker'
    program = rt.compile(layer(name), "c")
    np.testing.assert_allclose(program.run({name: X})["y"], EXPECTED, atol=1e-4)
    assert "marker" not in c_source(program)
    (tmp_path / "program.c").write_text(c_source(program))
    subprocess.run(["cc", "-march=native", "-fsyntax-only", tmp_path / "program.c"], check=True)
    with pytest.raises(rt.CompileError, match="compiled with the C backend"):
        c_source(rt.compile(layer()))


@pytest.mark.parametrize(
    "steps, message",
    [
        ([["abs", "x0"], ["abort();"]], "a primitive in step 1"),
        ([["abs", "x1"]], "an input, an earlier step or a number, found 'x1'"),
        ([["abs", "t0"]], "an input, an earlier step or a number, found 't0'"),
        ([["add", "x0"]], "2 arguments"),
        ([["add", "x0", "1;"]], "an input, an earlier step or a number"),
    ],
)
def test_a_formula_holds_only_known_words(steps, message):
    g = new_builder(nodegen_c_ops.GraphBuilder)
    x = g.placeholder("x", "float32", (2,))
    with pytest.raises(rt.GraphError, match=message):
        g.c_loop([x], steps=ScalarProgram.from_data(steps), shape=(2,))


@pytest.mark.first
def test_the_backends_ops_are_a_pack_of_their_own():
    assert not hasattr(new_builder(), "c_loop")
    assert main(["test", "nodegen_c_ops", "--draws", "3"]) == 0


def test_the_profile_says_what_ran_where():
    g = new_builder()
    g.save("y", g.det(g.exp(g.abs(g.placeholder("x", "float32", (3, 3))))))
    table = str(rt.compile(g.function, "c").profile({"x": np.ones((3, 3), np.float32)}))
    assert "c       CLoop x 1" in table and "numpy   Det x 1" in table


def test_a_value_with_a_user_outside_the_loop_is_stored():
    def build(g, x):
        shared = g.exp(g.neg(x))
        return [g.add(g.mul(shared, x), 1), g.sum(shared, [0])]

    for found, expected in zip(run(build, X, backend="c"), run(build, X), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6)


def test_a_long_chain_is_cut_into_loops():
    g = new_builder()
    value = g.placeholder("x", "float32", (3,))
    for _ in range(2000):
        value = g.add(g.abs(value), 1)
    g.save("y", value)
    program = rt.compile(g.function, "c")
    assert set(kinds(program)) == {"CLoop"} and len(kinds(program)) < 100
    assert program.run({"x": np.float32([-1, 0, 2])})["y"].tolist() == [2001, 2000, 2002]


def test_a_packs_formula_runs_in_a_fused_loop_and_its_own_matmul_does_not(tmp_path):
    (tmp_path / "ops.yaml").write_text("""
bases:
  same: {types: {T: float}, inputs: {input: "T[*s]"}, results: {result: "T[*s]"}}
nodes:
  Softshrink:
    base: same
    members: {threshold: {type: float, default: 0.5}}
    compute: sign(input) * maximum(abs(input) - threshold, 0)
  MatMul: {base: same, method: matmul, kernel: shrink_kernels.negate}
""")
    (tmp_path / "shrink_kernels.py").write_text("def negate(result, input): result[...] = -input")
    generate = [sys.executable, "-m", "nodegen", "generate", "ops.yaml", "--out", "shrink_ops"]
    subprocess.run(generate, cwd=tmp_path, check=True)
    python(f"""
import sys; sys.path.insert(0, {str(tmp_path)!r})
import numpy as np, nodegen_runtime as rt
from shrink_ops import GraphBuilder
g = GraphBuilder(rt.Module().create_function("main"))
g.save("y", g.add(g.softshrink(g.mul(g.matmul(g.placeholder("x", "float32", (3,))), 2)), 1))
program = rt.compile(g.function, "c")
steps = [(inst.kind, program.executor.engine(inst)) for inst in program.ir.body]
assert steps == [("MatMul", "numpy"), ("CLoop", "c")], steps
assert program.run({{"x": np.float32([1, 0.125, -2])}})["y"].tolist() == [-0.5, 1, 4.5]
""")


def test_importing_the_ops_loads_none_of_the_toolchain():
    python("import sys, nodegen_ops; assert not {'jinja2', 'subprocess'} & set(sys.modules)")
