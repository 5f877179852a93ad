"""Bundles build without a warning, and give what the interpreter gives."""

import ctypes
import importlib
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import nodegen_runtime as rt
import random_kernels
from built_bundles import Built, make
from c_cases import IS_X86, Cases
from helpers import new_builder
from nodegen_toolkit.c_backend import CBackend, bundle
from single_op import floats


def network(seed=0):
    """It has a Winograd convolution, a product and a softmax, and two equal constants."""
    g = new_builder()
    x = g.placeholder("x", "float32", (1, 12, 12, 16))
    for name in ("first", "second"):
        filter = g.constant(name, floats(16, 3, 3, 16, seed=seed) / 12)
        x = g.relu(g.convolution(x, filter, pads=[1] * 4, layout="NHWC"))
    dense = g.constant("dense", floats(16, 10, seed=seed + 1))
    g.save("y", g.softmax(g.matmul(g.reshape(x, [144, 16]), dense)))
    return g.function


FEEDS = {"x": floats(1, 12, 12, 16, seed=5)}


def assert_interpreted(found, function, feeds):
    for name, expected in rt.compile(function, optimize=False).run(feeds).items():
        np.testing.assert_allclose(found[name], expected, 1e-4, 1e-5, strict=True)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return Built(network(), tmp_path_factory.mktemp("bundles") / "net", threads=2)


def symbols(folder, library, *options):
    listing = subprocess.check_output(["nm", "-g", *options, library], cwd=folder, text=True)
    return {line.split()[-1] for line in listing.splitlines() if " " in line}


def test_the_sample_program_gives_the_interpreters_result(built):
    assert_interpreted(built.run(FEEDS), network(), FEEDS)
    assert (built.folder / "net.weights").stat().st_size == built.written.weights_bytes
    assert (
        f"NET_MEMORY_BYTES {built.written.memory_bytes}\n" in (built.folder / "net.h").read_text()
    )


def test_all_symbols_carry_the_name_and_none_allocates(built):
    defined = symbols(built.folder, "libnet.a", "--defined-only")
    assert "net_run" in defined and all(each.startswith("net_") for each in defined)
    assert not [each for each in symbols(built.folder, "libnet.a", "-u") if "alloc" in each]


def test_threads_run_one_library_at_once_in_memory_of_their_own(built):
    whole = ["-Wl,--whole-archive", "libnet.a", "-Wl,--no-whole-archive", "-pthread", "-lm"]
    subprocess.run(["cc", "-shared", *whole, "-o", "net.so"], cwd=built.folder, check=True)
    library, weights = ctypes.CDLL(str(built.folder / "net.so")), ctypes.c_void_p()
    assert library.net_map_weights(bytes(built.folder / "net.weights"), ctypes.byref(weights)) == 0

    def run(x, misalignment=0):
        raw = np.full(built.written.memory_bytes + 128, 0xFF, np.uint8)
        start, y = -raw.ctypes.data % 64 + misalignment, np.empty((144, 10), np.float32)
        arguments = (ctypes.c_void_p * 2)(x.ctypes.data, y.ctypes.data)
        status = library.net_run(weights, ctypes.c_void_p(raw[start:].ctypes.data), arguments)
        assert (raw[start + built.written.memory_bytes :] == 0xFF).all()
        return status, y

    inputs = [floats(1, 12, 12, 16, seed=seed) for seed in range(4)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(run, inputs * 25))
    reference = rt.compile(network())
    for x, (status, y) in zip(inputs * 25, results, strict=True):
        assert status == 0
        np.testing.assert_allclose(y, reference.run({"x": x})["y"], 1e-4, 1e-5)
    assert run(inputs[0], misalignment=4)[0] == 1


def test_a_library_that_holds_a_bundle_can_be_unloaded(built, tmp_path):
    whole = ["-Wl,--whole-archive", built.folder / "libnet.a", "-Wl,--no-whole-archive"]
    subprocess.run(
        ["cc", "-shared", *whole, "-pthread", "-lm", "-o", tmp_path / "net.so"], check=True
    )
    (tmp_path / "host.c").write_text("""
        #include <dlfcn.h>
        #include <unistd.h>
        #include "net.h"
        #define FROM(library, name) ((__typeof__(name) *)dlsym(library, #name))
        static _Alignas(64) char memory[NET_MEMORY_BYTES];
        static float x[NET_IN_X_SIZE / 4], y[NET_OUT_Y_SIZE / 4];
        int main(int count, char **words) {
          for (int turn = 0; turn < 20; turn++) {
            void *library = dlopen("./net.so", RTLD_NOW);
            const void *weights;
            if (FROM(library, net_map_weights)(words[1], &weights)) return 1;
            if (FROM(library, net_run)(weights, memory, &(struct net_arguments){x, y})) return 2;
            usleep(turn % 2 * 2000); /* so that the workers sleep, and do not spin */
            if (dlclose(library) || dlopen("./net.so", RTLD_NOW | RTLD_NOLOAD)) return 3;
            usleep(1000);
          }
        }""")
    subprocess.run(["cc", "host.c", f"-I{built.folder}", "-ldl"], cwd=tmp_path, check=True)
    subprocess.run(["./a.out", built.folder / "net.weights"], cwd=tmp_path, check=True, timeout=120)


@pytest.mark.skipif(not IS_X86, reason="it names instructions of x86")
def test_a_processor_that_lacks_an_instruction_gives_a_status(tmp_path):
    """No processor has both of these."""
    g = new_builder()
    g.save("y", g.exp(g.mul(g.placeholder("x", "float32", (64,)), 2)))
    compiler = "cc -mfma4 -mavx512f"
    with pytest.raises(rt.RunError, match=r"lacks instructions .* built for: (FMA4|AVX512F|SSE4A)"):
        Built(g.function, tmp_path, compiler=compiler, plain=True).run({"x": floats(64)})
    with pytest.raises(rt.CompileError, match=r"builds for \w+, which this processor lacks"):
        rt.compile(g.function, CBackend(compiler=compiler))


def test_two_bundles_link_into_one_program(built, tmp_path):
    bundle(network(seed=3), tmp_path / "other", "other", plain=True)
    make(tmp_path / "other", "libother.a")
    FEEDS["x"].tofile(tmp_path / "x")
    (tmp_path / "both.c").write_text("""
        #include <stdio.h>
        #include "net.h"
        #include "other.h"
        static _Alignas(64) char memory[NET_MEMORY_BYTES + OTHER_MEMORY_BYTES];
        static float x[NET_IN_X_SIZE / 4], y[2][NET_OUT_Y_SIZE / 4];
        int main(int count, char **words) {
          const void *weights;
          return !fread(x, sizeof x, 1, stdin) || net_map_weights(words[1], &weights)
              || net_run(weights, memory, &(struct net_arguments){x, y[0]})
              || other_check_weights(other_weights, OTHER_WEIGHTS_BYTES)
              || other_run(weights, memory, &(struct other_arguments){x, y[1]})
                     != OTHER_WRONG_WEIGHTS
              || other_run(other_weights, memory, &(struct other_arguments){x, y[1]})
              || !fwrite(y, sizeof y, 1, stdout);
        }""")
    parts = [f"-I{built.folder}", "-Iother", built.folder / "libnet.a", "other/libother.a"]
    subprocess.run(["cc", "both.c", *parts, "-pthread", "-lm"], cwd=tmp_path, check=True)
    command = [tmp_path / "a.out", built.folder / "net.weights"]
    printed = subprocess.check_output(command, input=FEEDS["x"].tobytes())
    first, second = np.frombuffer(printed, np.float32).reshape(2, 144, 10)
    assert_interpreted({"y": first}, network(), FEEDS)
    assert_interpreted({"y": second}, network(seed=3), FEEDS)
    needed = symbols(tmp_path / "other", "libother.a", "-u")
    needed -= symbols(tmp_path / "other", "libother.a", "--defined-only")
    allowed = {"memcpy", "memset", "memcmp", "exp", "fmax", "__stack_chk_fail"}
    assert needed <= allowed | {"_GLOBAL_OFFSET_TABLE_"}
    sources = (tmp_path / "other").rglob("*.[ch]")
    assert not [path for path in sources if "vector_size" in path.read_text()]


@pytest.mark.parametrize(
    "damage",
    [
        lambda whole: b"",
        lambda whole: whole[:-1],
        lambda whole: whole + b"\0",
        lambda whole: whole[:20] + bytes([whole[20] ^ 1]) + whole[21:],
        lambda whole: whole[:-99] + bytes([whole[-99] ^ 1]) + whole[-98:],
        lambda whole: whole[:64] + whole[128:192] + whole[64:128] + whole[192:],
    ],
)
def test_damaged_weights_are_refused(built, damage):
    path = built.folder / "net.weights"
    whole = path.read_bytes()
    path.write_bytes(damage(whole))
    try:
        with pytest.raises(rt.RunError, match=r"net\.weights: the weights are another bundle's"):
            built.run(FEEDS)
    finally:
        path.write_bytes(whole)


def test_the_sample_program_names_a_bad_file(built):
    (built.folder / "short").write_bytes(b"1234")
    assert "short: expected 9216 bytes, found 4" in built.call("short", "y").stderr
    assert "absent: No such file" in built.call("absent", "y").stderr
    assert "net.weights: longer than the 9216 bytes" in built.call("net.weights", "y").stderr
    assert "input x: float32[1, 12, 12, 16]" in built.call().stderr
    assert not (built.folder / "y").exists()


def test_weights_are_packed_for_another_processor(tmp_path):
    options = {"compiler": "cc -march=x86-64", "threads": 1, "embed_weights": True}
    built = Built(network(), tmp_path, **options)
    assert "#define LANES 4" in (tmp_path / "kernels/common.h").read_text()
    assert not (tmp_path / "net.weights").exists()
    assert_interpreted(built.run(FEEDS), network(), FEEDS)


@pytest.mark.parametrize("family", [random_kernels.add_integers, random_kernels.add_reductions])
def test_random_instructions_in_plain_form(tmp_path, family):
    cases = Cases(1)
    family(cases)
    cases.compare(Built(cases.g.function, tmp_path, plain=True).run(cases.feeds))


def test_a_packs_ops_state_bindings_predicates_and_a_bad_index(tmp_path, make_pack):
    spec = """
        nodes:
          Squash: {base: unary, compute: input / (1 + abs(input))}
          Neighbours:
            types: {T: float}
            inputs: {input: "T[n]"}
            results: {result: "T[n - 1]"}
            element: result[i] = input[i + 1] - input[i]
    """
    g = new_builder(importlib.import_module(make_pack("bundled", spec)).GraphBuilder)
    x, w, total = (g.placeholder(name, "float32", (4,)) for name in ("x", "w", "total"))
    picks, flag = g.placeholder("picks", "int64", (2,)), g.placeholder("flag", "bool", ())
    g.placeholder("unread", "int32", (3,))
    g.save("y", g.gather(g.neighbours(g.squash(g.mul(x, w))), picks))
    g.save(total, g.add(total, x))
    with g.predicated(flag):
        g.save("maybe", x)
    built = Built(g.function, tmp_path, plain=True, bindings={"w": np.float32([1, 2, 3, 4])})

    feeds = {"x": np.float32([1, 0, -1, 1]), "total": np.float32([9, 8, 7, 6])}
    feeds |= {"picks": np.int64([2, 0]), "flag": np.array(False), "unread": np.zeros(3, np.int32)}
    found = built.run(feeds)
    np.testing.assert_allclose(found["y"], [4 / 5 + 3 / 4, -1 / 2], 1e-6)
    assert found["total"].tolist() == [10, 8, 6, 7] and not found["maybe"].any()
    assert built.run(feeds | {"flag": np.array(True)})["maybe"].tolist() == [1, 0, -1, 1]
    with pytest.raises(rt.RunError, match="an index is out of range"):
        built.run(feeds | {"picks": np.int64([0, 3])})


def test_names_stay_text(tmp_path):
    names = ['*/ #error "a" /*', "b\\\n??/\n#error", "int", "INT", "$(shell touch made) é%s%n", ""]
    g = new_builder()
    g.function.name = "*/ #error"
    values = [g.placeholder(name or "\ud800", "float32", (2,)) for name in names]
    g.save("'\"\0", g.concat([g.neg(value, name="*/ #error") for value in values], 0))
    compiler = "cc '-DNOTE=$(shell touch made) `touch made` \\# ;'"
    built = Built(g.function, tmp_path, plain=True, compiler=compiler, flags="-trigraphs")
    feeds = {name: floats(2, seed=seed) for seed, name in enumerate(g.function.inputs)}
    assert_interpreted(built.run(feeds), g.function, feeds)
    assert "input $(shell touch made) é%s%n: float32[2]" in built.call().stderr
    assert not (tmp_path / "made").exists()
