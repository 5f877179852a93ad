"""What the second release read and wrote still works: texts, a saved module, a profile and C."""

import math
import struct
import subprocess
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import nodegen_runtime as rt
from built_bundles import make
from nodegen_toolkit import text
from nodegen_toolkit.c_backend import bundle
from nodegen_toolkit.quantization import Profile, quantize
from onnx_text import needs_pinned_onnx
from varying_modules import check_runs

FROZEN = Path(__file__).parents[1] / "fixtures" / "release_2" / "frozen" / "formats"


@pytest.fixture(scope="module")
def pack(generated):
    return generated(FROZEN / "specs", "keepsake_ops")


def loaded(name, *packs):
    return text.loads((FROZEN / f"{name}.nodegen").read_text("utf-8"), packs)


@pytest.fixture(
    scope="module",
    params=["graph", "graph_printed", pytest.param("saved", marks=needs_pinned_onnx)],
)
def module(request, pack):
    is_saved = request.param == "saved"
    return pack.onnx.load(FROZEN / "module.onnx") if is_saved else loaded(request.param, pack)


def test_calls_with_their_names_origins_and_predicates(module):
    function = module.functions["calls"]
    feeds = {"input:0": np.float32([[1, 2]]), "the bias": np.float32([1, 2]), "go": np.True_}
    # The product is [7, -6]. With the bias and the leaky ReLU it is [8, -2].
    expected = {
        "dense": np.float32([[8, -2, 7, -6]]) - 8,
        "where": np.int64([[0]]),
        "tagged": np.float32([[2.5, 5]]) - 1000,
    }
    check_runs(function, [(feeds, expected)])
    first, second, activation, *_ = function.nodes
    assert rt.origins(first) == ("first", "second one") and rt.origins(second) != rt.origins(first)
    assert activation.predicate.name == "go" and module.placeholders["the bias"].trainable
    assert list(module.functions["narrow"].opsets) == ["nodegen_ops"]


def test_each_type_of_member(module):
    from keepsake_kernels import Colour, Span

    (node,) = (each for each in module.functions["calls"].nodes if each.kind == "Tagged")
    members = dict(node.members)
    assert struct.pack(">d", members.pop("scale")).hex() == "7ff8000000000123"
    assert math.copysign(1, members["weights"][0]) == -1
    assert members == {
        "flag": False,
        "offset": -1000,
        "count": 7,
        "label": 'é\t"\0',
        "dtype": ml_dtypes.bfloat16,
        "like": rt.TensorType("int4", (2, 0)),
        "mode": "exact",
        "shifts": (-1, 2),
        "sizes": (),
        "weights": (0, math.inf),
        "grid": (4,),
        "span": Span(1, 2.5),
        "colour": Colour.BLUE,
    }


def test_constants_to_the_bit(module):
    expected = {
        "filled": np.full((2, 2), 1.5, np.float16),
        "flat": np.uint64([[1, 2], [3, 2**64 - 1]]),
        "truths": np.array([True, False]),
        "special": np.array([math.inf, -math.inf, math.nan, 1e-310]),
        "bytes": np.int16([1, -2]),
        "odd_nan": np.uint32(0x7FC00001).view(np.float32),
        "nothing": np.zeros((0, 3), np.int32),
        "b f": np.array([1.5, -256], ml_dtypes.bfloat16),
        "eighth": np.array([0.125, -448], ml_dtypes.float8_e4m3fn),
        "quarter": np.array([0.5, -6], ml_dtypes.float4_e2m1fn),
        "pairs": np.array([0, 1, 2, 3, 1], ml_dtypes.uint2),
    }
    for name, array in expected.items():
        found = module.constants[name].payload
        assert (found.dtype, found.shape) == (array.dtype, array.shape), name
        assert found.tobytes() == array.tobytes(), name
    check_runs(module.functions["narrow"], [({}, {"real": (np.float32([-8, 0, 7]) - 1) / 2})])


def test_sizes_that_vary_and_their_guards(module):
    def run(batch, a, b):
        a, b, n = np.float32(a), np.float32(b), len(a)
        table = np.arange(batch * n, dtype=np.float32).reshape(batch, n)
        return {"table": table, "a": a, "b": b}, {
            "half": table[:2, : n // 2],
            "ramp": np.full(max(3 * (n - 1), batch), n, np.float32),
            "broadcast": 2 * (a + b),
            "positive": a[a > 0],
            "found": np.float32(np.count_nonzero(a) + np.count_nonzero(b)),
        }

    function = module.functions["sizes"]
    check_runs(function, [run(3, [1, 0, -2, 4, 5], [0, 1, 2, 0, 3]), run(8, [-1, 2], [7])])
    for batch, n in [(7, 4), (9, 4), (2, 1), (2, 100)]:
        with pytest.raises(rt.RunError):
            rt.compile(function).run(run(batch, [0] * n, [0] * n)[0])


def test_functions_as_members(module):
    def run(most, go, totals, ones):
        start, a = np.float32([1, 2, 3]), np.float32([5, 6])
        return {"start": start, "most": np.int64(most), "go": np.bool_(go), "a": a}, {
            "last": start * 2 ** len(totals),
            "totals": np.float32(totals),
            "padded": np.float32([5, 6] + [1] * ones),
        }

    check_runs(module.functions["control"], [run(9, True, [6, 12, 24], 2), run(1, False, [6], 5)])


@pytest.mark.parametrize("name", ["ir", "ir_printed"])
def test_the_ir(pack, name):
    ir = loaded(name, pack)
    assert ir.name == "main program" and rt.origins(ir.body[0]) == ("relu1", "relu 2")
    x = np.float32([1, -2, 3, -4, 5])
    feeds = {"input:0": x, "go": np.True_, "total": np.ones(5, np.float32)}
    expected = {"total": 1 + 2 * x, "tail": np.float32([-20, 500]), "sum": np.float32(6)}
    check_runs(ir, [(feeds, expected), (feeds | {"ignored": np.zeros(3, np.int8)}, expected)])
    with pytest.raises(rt.SizeError):
        rt.compile(ir).run(feeds | {"input:0": x[:3], "total": x[:3]})


@pytest.mark.parametrize("name", ["device_ir", "device_ir_printed"])
def test_the_ir_of_a_device(pack, name):
    ir = loaded(name, pack)
    check_runs(ir, [({"x": np.int8([1, 2, 3, -4])}, {"y": np.int8([-3, 4])})])
    assert [each.memory for each in ir.body[1].operands] == ["sram", "sram"]


def test_a_profile():
    function, profile = loaded("layers").functions["main"], Profile.load(FROZEN / "profile.json")
    w1, b1, w2, b2 = (each.payload for each in function.module.constants.values())
    x = np.float32(np.sin(np.arange(256).reshape(64, 4) ** 2) * [100, 1, 1, 1] + [0, 0.5, 0, 0])
    hidden = np.maximum(x @ w1 + b1, 0)
    assert profile.ranges["hidden"] == pytest.approx((0, hidden.max()), 1e-5)
    for method in ("range", "percentile", "error"):
        quantized = quantize(function, profile=profile, method=method)
        assert "Quantize" in [node.kind for node in quantized.nodes]
        program = rt.compile(quantized)
        found = np.concatenate([program.run({"x": row[None]})["y"] for row in x])
        # Without the profile's factors, the first channel would take the others' levels.
        np.testing.assert_allclose(found, hidden @ w2 + b2, atol=0.15)


@pytest.mark.parametrize(
    ("options", "flags"), [({"threads": 2}, ["-pthread"]), ({"plain": True}, ["-DEMBEDDED"])]
)
def test_a_users_program_builds_against_a_new_bundle(tmp_path, options, flags):
    bundle(loaded("bundled").functions["main"], tmp_path, **options)
    make(tmp_path, "libnet.a", flags="-O0")
    sources = [FROZEN / "user_program.c", "-I.", "libnet.a", "-lm"]
    subprocess.run(["cc", "-Wall", "-Werror", *flags, *sources], cwd=tmp_path, check=True)
    assert subprocess.check_output(["./a.out"], cwd=tmp_path, text=True).splitlines() == [
        "y 65 -5 21 -1 43 -3",
        "seen 3 6 12",
        "runs 42",
        "bytes 32 4 4 32 32",
        "statuses 0 1 2 3 4 5",
    ]
