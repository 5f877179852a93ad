"""Instructions with a catch, which the compiler must heed or else keep away from."""

from importlib import import_module

import numpy as np
import pytest

from compiled_layers import attached, compiled, constant, decoded, graph, numbers, product, routines
from described_devices import SPECS
from helpers import new_builder
from nodegen_toolkit import targets

SETTER = "format: arithmetic, unit: alu, cycles: 1, fixed: {opcode: 5}"
ARITHMETIC = "base: arithmetic, cycles: 4"
COPY_LOOPS = "    for: {r: rows, i: run}\n"
OLD_TOTAL = "(dest[i * n + j] if add else 0)"


@pytest.fixture
def lane_with(make_pack):
    """Makes a pack from Lane's spec with more instructions, more keys, and some texts replaced."""

    def make(name, *instructions, keys="", changes=()):
        text = SPECS["lane"].read_text().replace("device: lane", f"device: {name}\n{keys}")
        for old, new in changes:
            assert old in text
            text = text.replace(old, new)
        return make_pack(name, text + "".join(f"  {each}\n" for each in instructions))

    return make


def floats(*shapes):
    return [numbers(*shape, dtype="float32", seed=seed) for seed, shape in enumerate(shapes)]


def reason(package, build, *arrays):
    """Why the one node of a graph stays on the host."""
    function, _ = graph(build, *arrays)
    (found,) = targets.partition(function, attached(function, package)).host.values()
    return found


def add(g, x, y):
    return g.add(x, y)


def test_a_pin_cannot_cut_a_sum_that_nothing_adds_to(lane_with):
    changes = [(f"{OLD_TOTAL} + ", ""), ("a[i] + b[i]", "a[i] - b[i]")]
    pack = lane_with("uncut", keys='pins: {"*": {tile: {k0: 4}}}', changes=changes)
    assert "its sums cannot be cut into tiles" in reason(pack, product, *floats((6, 12), (12, 5)))


def test_a_sum_that_does_not_fit_is_added_up_by_another_instruction(lane_with):
    pack = lane_with("piecewise", changes=[(f"{OLD_TOTAL} + ", "")])
    assert routines(compiled(pack, *graph(product, *floats((2, 3000), (3000, 2)))))


def test_a_register_in_an_address_is_set_again(lane_with):
    pack = lane_with(
        "paged",
        f"SetPage: {{{SETTER}, sets: {{page: m}}}}",
        f"Sub: {{{ARITHMETIC}, fixed: {{opcode: 6}}, for: {{i: n}},"
        ' does: "dest[i] = sram(float32, lhs + 4 * page)[i] - b[i]"}',
        f"Mul: {{{ARITHMETIC}, fixed: {{opcode: 7}}, for: {{i: n}},"
        ' does: "dest[i] = a[i] * sram(float32, 4 * page)[i]"}',
        keys="registers: {page: uint16}",
    )
    case = graph(lambda g, x, y, z: g.sub(g.mul(x, y), z), *floats([20], [20], [20]))
    assert len(routines(compiled(pack, *case))) == 1


def test_a_register_holds_only_what_its_setter_lets_through(lane_with):
    pack = lane_with(
        "narrowed",
        f'SetBias: {{{SETTER}, sets: {{bias: "cast(m, int8)"}}}}',
        f"AddBias: {{{ARITHMETIC}, fixed: {{opcode: 6}}, for: {{i: n}},"
        ' does: "sram(int32, near)[i] = sram(int32, lhs)[i] + bias"}',
        keys="registers: {bias: int32}",
    )
    x = numbers(9, dtype="int32")
    assert routines(compiled(pack, *graph(lambda g, x: g.add(x, constant(g, 100, "int32")), x)))
    assert "cannot hold 200" in reason(pack, lambda g, x: g.add(x, constant(g, 200, "int32")), x)


def test_the_instruction_that_begins_a_sum_has_limits_of_its_own(lane_with):
    pack = lane_with(
        "begun",
        f"Begin: {{{ARITHMETIC}, fixed: {{opcode: 6}}, for: {{i: m, j: n}}, require: [m * n <= 16],"
        ' does: "dest[i * n + j] = sum(a[i * k + c] * b[c * n + j] for c in range(k))"}',
        changes=[(OLD_TOTAL, "dest[i * n + j]")],
    )
    assert routines(compiled(pack, *graph(product, *floats((12, 30), (30, 10)))))


def test_no_copy_crosses_a_bank_of_the_device(lane_with):
    rule = f"{COPY_LOOPS}    require: [rows == 1, near % 256 + run <= 256]\n"
    pack = lane_with("banked", changes=[(COPY_LOOPS, rule)])
    program = compiled(pack, *graph(product, *floats((20, 12), (12, 11))))
    assert any(each.kind == "Load" for each in decoded(program))


def test_a_condition_on_an_address_of_the_host_rules_an_instruction_out(lane_with):
    rule = f"{COPY_LOOPS}    require: [rows == 1, far % 256 + run <= 256]\n"
    function, _ = graph(add, *floats([100], [100]))
    pack = lane_with("host_pages", changes=[(COPY_LOOPS, rule)])
    found = targets.partition(function, attached(function, pack))
    assert found.host and "depends on its address on the host" in found.notes[0]


def test_tensors_must_lie_within_reach(lane_with):
    rule = f"{COPY_LOOPS}    require: [far < 65536]\n"
    pack = lane_with("near_sighted", changes=[(COPY_LOOPS, rule)])
    assert "than Load can address" in reason(pack, add, *floats([10_000], [10_000]))

    def two_layers(g, a, b, c, d):
        g.save("z", g.add(a, b))
        return g.add(c, d)

    with pytest.raises(targets.EncodingError, match="'far' reaches the bytes from 0 to 65,535"):
        compiled(pack, *graph(two_layers, *floats(*[[4000]] * 4)))


def test_float_arithmetic_does_not_move_integers(lane_with):
    copy = "sram(uint8, near)[r * run + i] = host(uint8, far)[r * stride + i]"
    whole = "sram(int32, near)[i] = sram(int32, lhs)[i] + sram(int32, rhs)[i]"
    changes = [(copy, copy.replace("uint8", "float32") + " + 0"), ("dest[i] = a[i] + b[i]", whole)]
    x = np.array([-(2**31), 0x7F800001, 3], "int32")
    assert "no instruction brings" in reason(lane_with("rounding", changes=changes), add, x, x)


DIVIDE = (
    f"Divide: {{{ARITHMETIC}, fixed: {{opcode: 6}}, for: {{i: n}},"
    ' does: "dest[i] = a[i] / b[i]"}'
)
ADD_BIAS = (
    f"AddBias: {{{ARITHMETIC}, fixed: {{opcode: 6}}, for: {{i: n}},"
    ' does: "sram(int32, near)[i] = sram(int32, lhs)[i] + bias"}'
)
HALVES = """
nodes:
  Halves:
    inputs: {input: "float32[n]"}
    results: {result: "float32[n]"}
    element: result[i] = input[i] / 2 // 1
"""
OPERAND = '{{type: "bytes[run]", address: {}}}'.format
WITH_OPERANDS = [
    "Fetch: {transfer: true, operands: {dest: {kind: out, memory: sram}, src: in},"
    ' element: "dest[*i] = src[*i]", unit: dma, cycles: 1, encoding: {format: transfer,'
    f" opcode: 8, operands: {{dest: {OPERAND('near')}, src: {OPERAND('far')}}}}}}}",
    "Send: {transfer: true, operands: {dest: out, src: {kind: in, memory: sram}},"
    ' element: "dest[*i] = src[*i]", unit: dma, cycles: 1, encoding: {format: transfer,'
    f" opcode: 9, operands: {{dest: {OPERAND('far')}, src: {OPERAND('near')}}}}}}}",
    "Negate: {auto_irgen: Neg, operands: {result: {kind: out, memory: sram},"
    ' input: {kind: in, memory: sram}}, element: "result[*i] = -input[*i]", unit: alu, cycles: 1,'
    ' encoding: {format: arithmetic, opcode: 10, operands: {result: {type: "float32[n]",'
    ' address: near}, input: {type: "float32[n]", address: lhs}}}}',
]


@pytest.fixture(scope="module")
def dividing(make_pack):
    text = SPECS["lane"].read_text().replace("device: lane", "device: dividing")
    return make_pack("dividing", f"{text}  {DIVIDE}\n{HALVES}")


@pytest.mark.parametrize(("kernels", "pads"), [([3, 3], [1, 1, 1, 1]), ([1, 3], [0, 1, 0, 1])])
def test_an_average_counts_only_the_elements_in_its_window(dividing, kernels, pads):
    def build(g, x):
        return g.avg_pool(x, kernels=kernels, pads=pads, count_include_pads=False)

    # Each count divides 36, so all averages are exact.
    (x,) = floats((1, 2, 5, 5))
    assert routines(compiled(dividing, *graph(build, 36 * x)))


def test_the_greatest_of_some_bools_stays_on_the_host(dividing):
    (x,) = floats((3, 4))
    assert "a max of bool" in reason(dividing, lambda g, x: g.amax(x, [0]), x > 0)


def test_the_body_of_a_loop_stays_on_the_host(dividing):
    body = new_builder()
    total, item = (body.placeholder(name, "float32", [4]) for name in ("total", "item"))
    body.save("next", body.add(total, item))

    def build(g, items, start):
        return g.scan([items], [g.add(start, start)], [], body=body.function)[0]

    assert len(routines(compiled(dividing, *graph(build, *floats((3, 4), [4]))))) == 1


def test_dividing_a_float_by_one_may_round_it(dividing):
    builder = import_module(dividing).GraphBuilder
    case = graph(lambda g, x: g.halves(x), np.float32([3, -3, 4]), builder=builder)
    assert not routines(compiled(dividing, *case))


def test_the_two_zeros_are_different_constants(dividing):
    case = graph(lambda g, x: g.div(x, constant(g, [0.0, -0.0], "float32")), np.float32([1, 1]))
    assert routines(compiled(dividing, *case))


def test_a_maximum_is_not_taken_of_parts_that_have_wrapped(lane_with):
    best = "max(sram(int32, lhs)[i * k + c] for c in range(k))"
    pack = lane_with(
        "wrapping",
        f"Greatest: {{{ARITHMETIC}, fixed: {{opcode: 6}}, for: {{i: m}}, does: "
        f'"sram(int8, near)[i] = maximum(sram(int8, near)[i], {best}) if add else {best}"}}',
    )

    def build(g, x):
        return g.convert_to(g.amax(x, [1]), "int8")

    assert not routines(compiled(pack, *graph(build, numbers(8, 3000, dtype="int32"))))


def test_the_device_holds_nothing_while_the_host_works(lane_with):
    def build(g, x, y):
        early = g.neg(x)
        return g.add(early, g.abs(g.neg(y)))

    pack = lane_with("holding", *WITH_OPERANDS)
    assert routines(compiled(pack, *graph(build, *floats([8], [8])), optimize=False))


@pytest.mark.parametrize(
    ("name", "setting"),
    [
        ("chosen", "sets: {bias: m if n > k else 0}"),
        ("required", "require: [k != n], sets: {bias: m}"),
        (
            "branchy",
            f"sets: {{bias: {' + '.join(f'(1 if m & {1 << n} else 0)' for n in range(10))}}}",
        ),
    ],
)
def test_a_setter_is_used_only_where_its_conditions_hold(lane_with, name, setting):
    pack = lane_with(
        name, f"Set: {{{SETTER}, {setting}}}", ADD_BIAS, keys="registers: {bias: int32}"
    )
    x = numbers(9, dtype="int32")
    compiled(pack, *graph(lambda g, x: g.add(x, constant(g, 7, "int32")), x))


def test_staging_in_the_only_memory_rules_out_just_that_instruction(lane_with):
    pack = lane_with(
        "staging",
        f"Negate: {{{ARITHMETIC}, fixed: {{opcode: 6}}, for: {{i: n}}, does: "
        '["sram(float32, 4 * k)[i] = a[i]",'
        ' {for: {j: n}, does: "dest[j] = -sram(float32, 4 * k)[j]"}]}',
    )
    function, feeds = graph(add, *floats([9], [9]))
    assert routines(compiled(pack, function, feeds))
    assert "Negate is never selected" in targets.partition(function, "staging").notes[0]


def test_a_condition_on_an_address_holds_in_each_command(lane_with):
    pack = lane_with(
        "lined",
        f"Sub: {{{ARITHMETIC}, fixed: {{opcode: 6}}, for: {{i: n}},"
        ' require: [n <= 5, lhs % 64 + 4 * n <= 64], does: "dest[i] = a[i] - b[i]"}',
    )
    compiled(pack, *graph(lambda g, x, y: g.sub(x, y), *floats([300], [300])))


def test_a_pin_rules_out_the_instruction_that_begins_a_sum(lane_with):
    pack = lane_with(
        "unbegun",
        f"Begin: {{{ARITHMETIC}, fixed: {{opcode: 6}}, for: {{i: m, j: n}},"
        ' does: "dest[i * n + j] = sum(a[i * k + c] * b[c * n + j] for c in range(k))"}',
        keys='pins: {"*": {without: [Begin]}}',
        changes=[(OLD_TOTAL, "dest[i * n + j]")],
    )
    program = compiled(pack, *graph(product, *floats((5, 30), (30, 4))))
    assert routines(program) and "Begin" not in {each.kind for each in decoded(program)}
