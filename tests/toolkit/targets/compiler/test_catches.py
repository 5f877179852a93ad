"""Instructions with a catch, which the compiler must heed or else keep away from."""

import numpy as np
import pytest

from compiled_layers import attached, compiled, constant, decoded, graph, numbers, product, routines
from described_devices import SPECS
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
