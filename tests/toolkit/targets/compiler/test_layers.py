"""What the derived compiler gives to four unlike devices, and why it leaves the rest."""

import numpy as np
import pytest

import nodegen_runtime as rt
from compiled_layers import (
    attached,
    compiled,
    constant,
    convolution,
    decoded,
    graph,
    host_work,
    numbers,
    product,
    requantized,
    routines,
    shifted,
)
from described_devices import ROOT, SPECS, isa_of
from nodegen_toolkit import targets

ENDINGS = {"lane": lambda g, y: y, "vta": shifted, "gemmini": requantized, "npu": requantized}


@pytest.fixture(scope="module")
def packs(make_pack):
    specs = SPECS | {"npu": ROOT / "examples/npu/specs/npu.yaml"}
    return {name: make_pack(f"derived_{name}", path.read_text()) for name, path in specs.items()}


def matrices(g, x, w):
    return product(g, x, g.constant("w", numbers(*w, dtype=x.dtype)))


def windows(w, **members):
    return lambda g, x: convolution(g, x, numbers(*w, dtype=x.dtype), **members)


LAYERS = {
    "odd product": (lambda g, x: matrices(g, x, (50, 23)), [(37, 50)]),
    "one element": (lambda g, x: matrices(g, x, (1, 1)), [(1, 1)]),
    "batched": (product, [(3, 5, 20), (3, 20, 18)]),
    "transposed": (lambda g, x: product(g, x, g.transpose(x, [1, 0])), [(9, 33)]),
    "strides and pads": (windows((7, 5, 3, 2), strides=[2, 1], pads=[1, 0, 2, 1]), [(2, 5, 8, 6)]),
    "groups": (windows((6, 2, 2, 4), group=2, dilations=[2, 3], layout="NHWC"), [(1, 6, 6, 8)]),
    "depthwise": (windows((3, 1, 3), group=3, pads=[1, 1]), [(1, 3, 9)]),
}


@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize("device", ENDINGS)
def test_a_layer_runs_whole_on_the_device(packs, device, layer):
    build, shapes = LAYERS[layer]
    arrays = [numbers(*each, dtype="float32" if device == "lane" else "int8") for each in shapes]
    case = graph(lambda g, *inputs: ENDINGS[device](g, build(g, *inputs)), *arrays)
    program = compiled(packs[device], *case)
    assert len(routines(program)) == 1 and host_work(program) == []


@pytest.mark.parametrize("device", ["vta", "gemmini", "npu"])
@pytest.mark.parametrize("varies", [False, True])
def test_zero_points_need_no_field(packs, device, varies):
    def build(g, x, w):
        w, zeros = (w, -128) if varies else (g.constant("w", numbers(7, 6)), np.arange(6) - 3)
        return ENDINGS[device](g, product(g, x, w, (-128, zeros)))

    program = compiled(packs[device], *graph(build, numbers(5, 7), numbers(7, 6)))
    assert host_work(program) == []


@pytest.mark.parametrize("device", ["vta", "gemmini", "npu"])
def test_pads_count_as_the_zero_point(packs, device):
    layer = windows((4, 3, 3, 16), zero=7, pads=[1] * 4, layout="NHWC")
    case = graph(lambda g, x: ENDINGS[device](g, layer(g, x)), numbers(1, 5, 5, 16))
    assert host_work(compiled(packs[device], *case)) == []


def test_the_host_pads_a_tensor_that_is_not_optimized(packs):
    case = graph(lambda g, x: shifted(g, matrices(g, x, (5, 4))), numbers(3, 5))
    assert routines(compiled(packs["vta"], *case, optimize=False))


def test_the_work_adds_the_pads_if_it_can(packs):
    """The image is too large for one tile, so tiles have different edges."""
    layer = windows((32, 3, 3, 32), zero=7, pads=[1] * 4, layout="NHWC")
    program = compiled(packs["npu"], *graph(layer, numbers(1, 48, 48, 32)))
    assert [each.kind for each in program.ir.body] == ["Routine"]
    assert {e.fields["top"] for e in decoded(program) if e.kind == "Convolve"} == {0, 1}


def test_the_load_adds_the_pads_if_it_can(packs):
    layer = windows((16, 3, 3, 16), pads=[1, 2, 0, 1], layout="NHWC")
    program = compiled(
        packs["vta"], *graph(lambda g, x: shifted(g, layer(g, x)), numbers(1, 6, 6, 16))
    )
    assert [each.kind for each in program.ir.body] == ["Routine"]


def test_a_bias_a_scale_for_each_channel_and_a_residual_join_the_product(packs):
    def build(g, x, skip):
        sums = g.add(matrices(g, x, (40, 24)), g.constant("bias", numbers(24).astype("int32") * 9))
        scales = constant(g, np.linspace(0.0004, 0.001, 24), "float32")
        levels = g.requantize(sums, scales, constant(g, -5, "int8"))
        one = [
            constant(g, *e)
            for e in zip([0.5, -5, 0.3, 2, 0.7, 9], ["float32", "int8"] * 3, strict=True)
        ]
        return g.quantized_add(levels, *one[:2], skip, *one[2:])

    program = compiled(packs["npu"], *graph(build, numbers(30, 40), numbers(30, 24)))
    assert [each.kind for each in program.ir.body] == ["Routine"]


OTHERS = {
    "pool": ("vta", lambda g, x: g.max_pool(x, [3, 3], [2, 2], [1] * 4).result, (1, 20, 7, 7)),
    "maximum": ("vta", lambda g, x: g.amax(x, [1]), (30, 50)),
    "sum that wraps": ("vta", lambda g, x: g.sum(x, [0]), (30, 50)),
    "row of maxima": ("vta", lambda g, x: g.maximum(x, g.amax(x, [1], True)), (5, 20)),
    "sum of floats": ("lane", lambda g, x: g.sum(x, [1]), (6, 7, 50)),
    "difference": ("lane", lambda g, x: g.sub(x, constant(g, 1.5, "float32")), (70, 50)),
    "shift for each column": (
        "vta",
        lambda g, x: g.bitwise_right_shift(x, constant(g, np.arange(20) % 7, "int8")),
        (5, 20),
    ),
}


@pytest.mark.parametrize("name", OTHERS)
def test_maps_pools_and_reductions_reach_the_device(packs, name):
    device, build, shape = OTHERS[name]
    case = graph(build, numbers(*shape, dtype="float32" if device == "lane" else "int8"))
    assert host_work(compiled(packs[device], *case)) == []


def test_a_fused_activation_that_the_device_lacks_stays_on_the_host(packs):
    layer = windows((4, 3, 2, 2))
    case = graph(lambda g, x: g.relu(layer(g, x)), numbers(1, 3, 5, 5, dtype="float32"))
    assert host_work(compiled(packs["lane"], *case)) == ["Relu"]


def test_a_sum_that_could_overflow_is_not_given_to_wider_arithmetic(packs):
    """The graph's addition wraps around in int32, and that of Rescale would not."""

    def build(g, x):
        return requantized(
            g, g.add(matrices(g, x, (8, 4)), constant(g, [2**31 - 1, 0, 0, 9], "int32"))
        )

    kinds = [each.kind for each in decoded(compiled(packs["npu"], *graph(build, numbers(5, 8))))]
    assert "Rescale" in kinds and (kinds.count("Load") > 4 or "AddBias" in kinds)


def test_sums_that_no_memory_could_hold_are_cut_into_tiles(packs):
    case = graph(lambda g, x: matrices(g, x, (3000, 2)), numbers(2, 3000, dtype="float32"))
    assert host_work(compiled(packs["lane"], *case)) == []


def test_the_units_overlap(packs):
    """Lane multiplies 8 numbers a cycle, and copying the tiles takes about as long again."""
    case = graph(lambda g, x: matrices(g, x, (64, 64)), numbers(64, 64, dtype="float32"))
    assert 64**3 / 8 < targets.timeline(compiled(packs["lane"], *case)).cycles < 1.2 * 64**3 / 8


def test_an_operand_that_fits_is_loaded_once_and_no_setter_repeats(packs):
    case = graph(lambda g, x: requantized(g, matrices(g, x, (64, 96))), numbers(400, 64))
    commands, state = decoded(compiled(packs["gemmini"], *case)), {}
    loads = [each.fields for each in commands if each.kind == "Mvin"]
    assert sum(each["rows"] * each["cols"] for each in loads) == 400 * 64 + 64 * 96
    for each in (e for e in commands if e.kind.startswith("Config")):
        key = each.kind, each.fields.get("channel")
        assert state.get(key) != each.fields
        state[key] = each.fields
    kinds = [each.kind for each in commands]
    assert kinds.count("ComputeAccumulated") > 2 * kinds.count("ComputePreloaded")


def test_layers_in_a_row_share_a_segment_that_tokens_order(packs):
    def build(g, x):
        for _ in range(3):
            x = shifted(g, matrices(g, x, (32, 32)))
        return x

    program = compiled(packs["vta"], *graph(build, numbers(40, 32)))
    assert len(routines(program)) == 3 and len(targets.assemble(program).segments) == 1
    assert len(targets.timeline(program).by_node()) == 3


def test_a_part_of_a_tensor_that_is_not_aligned_is_copied(packs):
    """VTA addresses the host in steps of 16 bytes, and these parts start at the bytes 3 and 35."""

    def build(g, x):
        part = g.relu(g.slice(x, [3], [35]))
        return g.concat([g.slice(x, [0], [3]), part, g.relu(g.slice(x, [35], [67]))], 0)

    assert routines(compiled(packs["vta"], *graph(build, numbers(67))))


def test_a_zero_point_that_multiplies_pads_is_padded_itself(packs, make_pack):
    """Each tile of the sum has the same constant, but for the last one, which ends in pads."""
    package = make_pack("thin", "extends: [derived_gemmini_ops]\npins: {'*': {tile: {k1: 16}}}")

    def build(g, x, w):
        zeros = constant(g, 9, "int8"), constant(g, [5] * 4, "int8")
        return g.convolution_integer(x, w, *zeros, pads=[1, 1], layout="NHWC")

    assert routines(compiled(package, *graph(build, numbers(1, 6, 40), numbers(4, 3, 40))))


REFUSALS = {
    "lane": [
        (lambda g, x: g.tanh(x), "float32", "`tanh` of float32, which no instruction has"),
        (lambda g, x: g.mul(x, x), "float32", "`mul` of float32 only as a part of more"),
        (lambda g, x: g.softmax(x), "float32", "it has several reductions"),
        (lambda g, x: g.flip(x, [0]), "float32", "runs backwards"),
        (lambda g, x: g.transpose(x, [1, 0]), "float32", "only moves"),
    ],
    "npu": [
        (
            lambda g, x: product(g, x, g.constant("w", numbers(6, 4))),
            "uint8",
            "Convolve, reads int8, but the node's operand goes from 0 to 255",
        )
    ],
    "vta": [(lambda g, x: matrices(g, x, (6, 4)), "int8", "brings int32 from acc to host")],
    "gemmini": [
        (
            lambda g, x: g.requantize(x, constant(g, range(6), "float32"), constant(g, 0, "int8")),
            "int32",
            "Mvout, has the one number in st_scale where the node has a tensor",
        )
    ],
}


@pytest.mark.parametrize(
    ("device", "build", "dtype", "reason"),
    [(device, *each) for device, own in REFUSALS.items() for each in own],
)
def test_a_node_on_the_host_has_its_reason(packs, device, build, dtype, reason):
    function, feeds = graph(build, numbers(4, 6, dtype=dtype))
    shares = targets.partition(function, attached(function, packs[device]), skip=["signs"])
    (found,) = shares.host.values()
    assert reason in found and not shares.device
    expected = rt.compile(function).run(feeds)["y"]
    np.testing.assert_array_equal(rt.compile(function, device).run(feeds)["y"], expected)


@pytest.mark.parametrize("block", [8, 32])
def test_vta_is_exact_with_another_block(make_pack, monkeypatch, block):
    isa = isa_of(make_pack, f"block{block}", SPECS["vta"].read_text(), f"BLOCK={block}")
    # Building the simulator's C would take longer than all else.
    monkeypatch.setattr("nodegen_toolkit.targets.simulation.simulator.has_compiler", lambda: False)
    layer = windows((20, 3, 3, 12), pads=[1] * 4, layout="NHWC")
    case = graph(lambda g, x: shifted(g, layer(g, x)), numbers(1, 5, 5, 12))
    [report] = targets.timeline(compiled(isa.opset.name, *case)).layers
    assert report.multipliers == block * block
