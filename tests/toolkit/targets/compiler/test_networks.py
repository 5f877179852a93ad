"""What the derived compiler does across layers: storages, residency, prefetching and costs."""

from importlib import import_module
from pathlib import Path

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
    numbers,
    product,
    requantized,
    shifted,
)
from described_devices import ROOT, SPECS
from helpers import new_builder
from nodegen.cli import main
from nodegen_toolkit import targets, text
from nodegen_toolkit.quantization import quantize

ENDINGS = {"lane": lambda g, y: y, "vta": shifted, "gemmini": requantized, "npu": requantized}
INTEGER_DEVICES = ["vta", "gemmini", "npu"]


@pytest.fixture(scope="module")
def packs(make_pack):
    specs = SPECS | {"npu": ROOT / "examples/npu/specs/npu.yaml"}
    return {name: make_pack(f"whole_{name}", path.read_text()) for name, path in specs.items()}


def layer(device, g, x, outputs, taps=3, stride=1, group=1, zero=0):
    weights = numbers(outputs, taps, taps, x.shape[-1] // group, dtype=x.dtype)
    window = {"strides": [stride] * 2, "pads": [taps // 2] * 4, "group": group, "layout": "NHWC"}
    return ENDINGS[device](g, convolution(g, x, weights, zero, **window))


def dense(device, g, x, outputs):
    return ENDINGS[device](
        g, product(g, x, g.constant("w", numbers(x.shape[-1], outputs, dtype=x.dtype)))
    )


def host_kinds(program):
    return [
        each.kind for each in program.ir.body if not each.is_declaration and each.kind != "Routine"
    ]


def moved(timeline):
    return sum(each.activation_bytes for each in timeline.layers)


@pytest.mark.parametrize("device", INTEGER_DEVICES)
def test_the_host_has_nothing_to_do_between_layers(packs, device):
    """The 24 channels do not fill their blocks, and the pads are not 0."""

    def build(g, x):
        x = layer(device, g, layer(device, g, x, 24, taps=1), 24, group=24, zero=5)
        return layer(device, g, x, 16, stride=2, zero=-3)

    program = compiled(packs[device], *graph(build, numbers(1, 6, 6, 16)))
    assert host_kinds(program) == [] and len(targets.assemble(program).segments) == 1


def test_a_pool_pads_with_the_least_level_on_the_device(packs):
    def build(g, x):
        return g.max_pool(layer("vta", g, x, 16, taps=1), [3, 3], [2, 2], [1] * 4, layout="NHWC")[0]

    assert host_kinds(compiled(packs["vta"], *graph(build, numbers(1, 6, 6, 16)))) == []


@pytest.mark.parametrize("device", INTEGER_DEVICES)
def test_a_depthwise_convolution_fills_the_array_with_its_groups(packs, device):
    case = graph(lambda g, x: layer(device, g, x, 64, group=64), numbers(1, 16, 16, 64))
    timeline = targets.timeline(compiled(packs[device], *case))
    (report,) = timeline.layers
    # One channel at a time would take a cycle for each pixel, channel and row of the window.
    assert report.multiply_adds == 16 * 16 * 64 * 9 and timeline.cycles < 16 * 16 * 64 * 3 / 2


def test_a_stem_with_three_channels_moves_space_to_depth(packs):
    case = graph(
        lambda g, x: layer("vta", g, x, 16, taps=7, stride=2, zero=2), numbers(1, 21, 20, 3)
    )
    products = [e.fields for e in decoded(compiled(packs["vta"], *case)) if e.kind == "Gemm"]
    steps = sum(e["outer"] * e["inner"] * (e["end"] - e["bgn"]) for e in products if not e["reset"])
    assert steps == 11 * 10 * 4 * 4


@pytest.mark.parametrize("device", INTEGER_DEVICES)
@pytest.mark.parametrize("axis", [1, 3])
def test_layers_and_copies_write_straight_into_a_concatenation(packs, device, axis):
    def build(g, x):
        parts = [layer(device, g, x, 64, taps=1), x, layer(device, g, x, 64, taps=1, zero=1)]
        return layer(device, g, g.concat(parts, axis), 16, taps=1)

    program = compiled(packs[device], *graph(build, numbers(1, 4, 4, 64)))
    assert host_kinds(program) == []
    assert [each.op for each in targets.timeline(program).layers].count("Concat") == 1


def test_pieces_that_would_cut_an_entry_are_joined_by_the_host(packs):
    def build(g, x):
        return g.concat([layer("vta", g, x, 5, taps=1), layer("vta", g, x, 16, taps=1)], 3)

    function, feeds = graph(build, numbers(1, 4, 4, 16))
    compiled(packs["vta"], function, feeds)
    reasons = {node.kind: why for node, why in targets.partition(function, "vta").host.items()}
    assert reasons["Concat"] == "the device cannot write its pieces side by side"


def residual_block(g, x):
    first = layer("npu", g, x, 64)
    second = layer("npu", g, layer("npu", g, first, 64, taps=1), 64)
    one = [constant(g, 0.5, "float32"), constant(g, 3, "int8")]
    return g.quantized_add(first, *one, second, *one, *one)


def test_tensors_that_fit_never_cross_the_bus(packs):
    case = graph(residual_block, numbers(1, 8, 8, 64))
    kept = targets.timeline(compiled(packs["npu"], *case))
    apart = targets.timeline(compiled(packs["npu"], *case, skip=["residency"]))
    assert moved(kept) == 2 * 8 * 8 * 64 and moved(apart) >= 7 * 8 * 8 * 64
    assert len(kept.layers) == len(apart.layers) == 3 and kept.cycles < apart.cycles


def test_a_tensor_that_the_host_reads_too_or_that_is_too_large_goes_to_the_host(packs):
    def build(g, x):
        g.save("seen", first := dense("lane", g, x, 8))
        return dense("lane", g, dense("lane", g, dense("lane", g, first, 200), 2), 3)

    program = compiled(packs["lane"], *graph(build, np.sign(numbers(6, 4, dtype="float32"))))
    is_kept = ["keeps result" in each.summary for each in targets.timeline(program).layers]
    assert is_kept == [False, False, True, False]


def test_the_next_weights_are_loaded_during_the_layer_before(packs):
    case = graph(lambda g, x: dense("npu", g, dense("npu", g, x, 96), 64), numbers(200, 128))
    timeline = targets.timeline(compiled(packs["npu"], *case, skip=["residency"]))
    first, second = (part.events for part in timeline.by_node().values())
    assert second[0].inst.kind == "Load" and second[0].end <= first[-1].start


def costly(make_pack, name, keys):
    """The lane device with more keys, as the name of its package."""
    return make_pack(name, f"{SPECS['lane'].read_text()}\n{keys}")


def large_and_small(g, x):
    x = g.tanh(g.matmul(x, g.constant("w", numbers(40, 40, dtype="float32")), name="large"))
    return g.matmul(
        g.slice(x, [0, 0], [1, 40]), g.constant("v", numbers(40, 2, dtype="float32")), name="small"
    )


@pytest.mark.parametrize(
    ("name", "keys", "on_device"),
    [
        ("slow_host", "host: {step_cycles: 100}", {"large", "small"}),
        ("slow_launch", "launch: {cycles: 5000}", {"large"}),
        ("quick_host", "host: {step_cycles: 1 / 16, byte_cycles: 0}", set()),
        ("forced", "launch: {cycles: 5000}\npins: {small: {host: false}}", {"large", "small"}),
    ],
)
def test_the_partition_follows_from_the_costs(make_pack, name, keys, on_device):
    function, _ = graph(large_and_small, numbers(30, 40, dtype="float32"))
    shares = targets.partition(function, attached(function, costly(make_pack, name, keys)))
    assert {each for node in shares.device for each in rt.origins(node)} == on_device
    left = [why for node, why in shares.host.items() if node.kind == "MatMul"]
    assert left == ["the host does it in fewer cycles"] * (2 - len(on_device))
    counts = {"large": 30 * 40 * 40, "small": 40 * 2}
    assert shares.device_multiply_adds == sum(counts[each] for each in on_device)
    assert shares.device_multiply_adds + shares.host_multiply_adds == sum(counts.values())


def test_a_quick_host_hides_nothing_from_the_quantizer_and_the_tester(make_pack):
    costs = "\nhost: {step_cycles: 0.01}\nlaunch: {cycles: 99999}"
    function, feeds = graph(large_and_small, numbers(30, 40, dtype="float32"))
    package = make_pack("hasty_npu", SPECS["npu"].read_text() + costs)
    quantized = quantize(function, feeds, backend=attached(function, package))
    assert not targets.partition(quantized, "npu").device
    assert targets.partition(quantized, "npu", skip=["costs"]).host_multiply_adds == 0
    package = make_pack("hasty_lane", SPECS["lane"].read_text() + costs)
    assert main(["test", package, "--backend", "lane", "--op", "Add", "--draws", "4"]) == 0


@pytest.mark.parametrize("host", ["interpreter", "c"])
def test_work_that_is_left_to_the_host_takes_its_cycles(make_pack, host):
    keys = "host: {step_cycles: 3, byte_cycles: 0.5}\nlaunch: {cycles: 70}"
    keys += "\npins: {large: {host: true}}"
    function, _ = graph(
        lambda g, x, y: g.matmul(g.matmul(x, y, name="large"), y),
        *[numbers(40, 40, dtype="float32")] * 2,
    )
    package = costly(make_pack, f"counted_{host}", keys)
    attached(function, package)
    timeline = targets.timeline(rt.compile(function, import_module(f"{package}.isa").Backend(host)))
    assert timeline.host_cycles == 3 * 40**3 + 0.5 * 3 * 4 * 40**2
    assert timeline.cycles == timeline.device_cycles + timeline.host_cycles + 70
    assert timeline.by_node()["large",].cycles == timeline.host_cycles


def test_simulate_explains_the_slowest_layer_and_the_listing_names_each(packs, capsys):
    def build(g, x):
        x = requantized(
            g,
            g.matmul_integer(
                x,
                g.constant("w", numbers(256, 320)),
                constant(g, [0] * 4, "int8"),
                constant(g, [0] * 320, "int8"),
                name="wide\nLoad",
            ),
        )
        return dense("npu", g, x, 8)

    function, _ = graph(build, numbers(4, 256))
    program = rt.compile(function, attached(function, packs["npu"]))
    binary, timeline = targets.assemble(program), targets.timeline(program)
    assert binary.isa.assemble(binary.listing()) == binary.code
    assert binary.listing().startswith("# wide Load, requantize\n00000000  Load")
    title, tiles, traffic, use, work, stalls = timeline.explain(1).split("\n  ")
    cycles = next(iter(timeline.by_node().values())).device_cycles
    assert title == f"wide Load, requantize (MatMulInteger): {cycles:,} cycles"
    assert tiles.startswith("tile i0=4/4") and "the least possible is 82," in traffic
    share = 327_680 / 1024 / cycles
    assert use == f"327,680 multiply-adds use {share:.0%} of the 1,024 that a cycle can do"
    assert work.endswith("for Convolve") and "for Load of constants on dma" in stalls
    Path("wide.nodegen").write_text(text.dumps(function.module))
    command = ["simulate", "wide.nodegen", "--pack", packs["npu"], "--backend", "npu"]
    capsys.readouterr()
    assert main([*command, "--explain", "1"]) == 0
    assert capsys.readouterr().out.count("that a cycle can do") == 1


def test_a_loop_is_compiled_once_and_counted_for_each_step(packs):
    body = new_builder()
    step = body.placeholder("step", "int64", ())
    state, weights = body.placeholder("state", "int8", (6, 16)), body.placeholder(
        "w", "int8", (16, 16)
    )
    body.save("goes_on", body.lt(step, body.scalar(99, "int64")))
    body.save("next", requantized(body, product(body, state, weights)))

    def build(g, x, count):
        arguments = [g.constant("w", numbers(16, 16))]
        return g.loop(count, constant(g, True, "bool"), [x], arguments, body=body.function)[0]

    function, feeds = graph(build, numbers(6, 16), np.array(5))
    program, launched = compiled(packs["npu"], function, feeds), []
    binary = targets.assemble(program)
    binary.run(feeds, progress=launched.append)
    assert len(binary.segments) == 1 and launched == [len(binary.code)] * 5
    once, often = (targets.timeline(program, feeds | {"x1": np.array(n)}) for n in (1, 5))
    assert (often.launches, often.device_cycles) == (5, 5 * once.device_cycles)
    assert targets.timeline(program).launches == 0 and "in 5 runs" in often.explain()
    assert targets.partition(function, "npu").device_multiply_adds == 6 * 16 * 16
    with_c = rt.compile(function, import_module(f"{packs['npu']}.isa").Backend("c"))
    assert targets.assemble(with_c).segments == binary.segments


def test_only_the_branch_that_is_taken_is_counted(packs):
    branches = {}
    for name, count in (("then_branch", 1), ("else_branch", 3)):
        g = new_builder()
        x = g.placeholder("x", "int8", (6, 16))
        for _ in range(count):
            x = dense("vta", g, x, 16)
        g.save("y", x)
        branches[name] = g.function
    function, feeds = graph(
        lambda g, x, c: g.branch(c, [x], **branches)[0], numbers(6, 16), np.array(True)
    )
    for condition, count in ((True, 1), (False, 3)):
        feeds["x1"] = np.array(condition)
        assert len(targets.timeline(compiled(packs["vta"], function, feeds), feeds).layers) == count


def test_each_size_gets_its_code_when_it_is_first_met(packs):
    g = new_builder()
    x, weights = g.placeholder("x", "float32", (rt.Dim("n"), 8)), numbers(8, 8, dtype="float32")
    g.save("y", g.matmul(x, g.constant("w", weights)))
    program = rt.compile(g.function, attached(g.function, packs["lane"]))
    binary, sizes = targets.assemble(program), (3, 11, 3, 11)
    before = program.compilations
    for rows in sizes:
        feeds, launched = {"x": numbers(rows, 8, dtype="float32")}, []
        assert (binary.run(feeds, progress=launched.append)["y"] == feeds["x"] @ weights).all()
        assert len(launched) == 1
        assert [each.multiply_adds for each in targets.timeline(program).layers] == [rows * 64]
    assert program.compilations == before + 2
