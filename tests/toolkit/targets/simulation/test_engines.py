"""Both engines do what the Python loops would, on a device that uses the rarer forms."""

import struct
from random import Random

import numpy as np
import pytest

from described_devices import FIXTURES, isa_of, word
from nodegen_toolkit import targets

pytestmark = pytest.mark.parametrize("engine", ["c", "numpy"])
SRAM = np.random.default_rng(0).integers(0, 256, 1024, np.uint8)


@pytest.fixture(scope="module")
def isa(make_pack):
    return isa_of(make_pack, "oddity", (FIXTURES / "oddity.yaml").read_text())


@pytest.fixture
def run(isa, engine):
    """Runs instructions, each a kind and its fields, and gives the SRAM."""

    def run(*instructions, sram=SRAM, host=bytes(64)):
        simulator = targets.Simulator(isa, {"sram": sram, "host": host}, engine=engine)
        simulator.run(b"".join(word(isa, kind, **fields) for kind, fields in instructions))
        return simulator.memories["sram"]

    return run


def at(memory, dtype, address, count):
    return np.ndarray(count, dtype, memory, address)


@pytest.mark.parametrize("dest", [0, 2, 8, 10, 12, 14, 200])
def test_an_assignment_reads_what_its_earlier_turns_wrote(run, dest):
    expected = SRAM.copy()
    for i in range(50):
        at(expected, "i2", dest, 50)[i : i + 1] = at(expected, "i2", 10, 50)[i : i + 1] + 1
    assert np.array_equal(run(("Slide", {"dest": dest, "src": 10, "n": 50})), expected)


def test_an_address_may_come_from_what_the_loop_writes(run):
    expected = SRAM.copy()
    for i in range(127):
        place = 3 + int(expected[i])
        expected[place : place + 1] += 1
    assert np.array_equal(run(("Chase", {"dest": 3, "src": 0, "n": 127})), expected)


def test_loops_whose_ends_vary(run):
    expected, numbers = SRAM.copy(), at(SRAM, "i1", 900, 20).tolist()
    for i in range(9):
        for j in range(i, 7):
            expected[i * 7 + j] = sum(numbers[k] for k in range(i, j) if k % 2) % 256
    for i in range(30):
        expected[100 + i] = max(numbers[: 1 + SRAM[500 + i] % 8]) % 256
    triangle, runs = {"dest": 0, "src": 900, "m": 9, "n": 7}, {
        "dest": 100,
        "src": 900,
        "other": 500,
        "n": 30,
    }
    assert np.array_equal(run(("Triangle", triangle), ("Runs", runs)), expected)


@pytest.mark.parametrize(("kind", "dtype"), [("SignedProduct", "i1"), ("MixedProduct", "u1")])
@pytest.mark.parametrize(("m", "n"), [(16, 32), (19, 37), (9, 16), (3, 70), (17, 5), (8, 0)])
@pytest.mark.parametrize("sram", [SRAM, np.full(1024, 128, np.uint8)], ids=["random", "least"])
def test_products_of_bytes(run, kind, dtype, m, n, sram):
    found = run((kind, {"dest": 4, "src": 100, "other": 201, "m": m, "n": n}), sram=sram)
    expected = at(sram, dtype, 201, (m, n)).astype(int) @ at(sram, "i1", 100, n).astype(int)
    assert at(found, "i4", 4, m).tolist() == expected.tolist()


@pytest.mark.parametrize("dest", [900, 8, 120], ids=["apart", "over a factor", "over the other"])
def test_floats_are_added_in_order_in_their_own_type(run, dest):
    sram = np.random.default_rng(1).normal(size=256).astype(np.float32).view(np.uint8)
    expected = sram.copy()
    vector, matrix = at(expected, "f4", 0, 9), at(expected, "f4", 100, (9, 21))
    for j in range(21):
        at(expected, "f4", dest, 21)[j] = sum(vector[k] * matrix[k, j] for k in range(9))
    found = run(
        ("FloatProduct", {"dest": dest, "src": 0, "other": 100, "m": 21, "n": 9}), sram=sram
    )
    assert np.array_equal(found, expected)


@pytest.mark.parametrize(
    ("name", "formula"),
    [
        ("add", lambda a, b: a + a + b),
        ("shift", lambda a, b: (a << 8) >> (b & 15)),
        ("limit", lambda a, b: min(max(b, -40), 40)),
    ],
)
def test_integers_have_64_bits_and_a_field_picks_a_formula(run, name, formula):
    found = run(("Combine", {"dest": 400, "src": 0, "other": 200, "m": 40, "n": 30, "name": name}))
    pairs = at(SRAM, "u4", 0, 30).tolist(), at(SRAM, "i1", 200, 30).tolist()
    assert at(found, "i8", 400, 30).tolist() == list(map(formula, *pairs))


def test_an_entry_is_worked_out_whole_before_it_is_stored(run):
    found = run(("LoadTables", {"other": 64, "m": 4}), ("Turn", {"dest": 512, "m": 2, "n": 1}))
    tiles, row = at(SRAM, "i1", 64, (4, 4, 4)).astype(int), at(SRAM, "i1", 64, 4).astype(int)
    assert at(found, "i4", 512, 4).tolist() == (row @ tiles[2] + row[1]).tolist()
    assert np.array_equal(at(found, "i1", 528, (4, 4)), (tiles[0] @ tiles[2]).astype("i1"))


def table(*steps):
    """The entries of `steps` as bytes: a place, an amount and perhaps a weight."""
    words = [(place | (amount - 1) // 2 % 512 << 10, *rest) for place, amount, *rest in steps]
    entries = [each[0].to_bytes(3, "little") + struct.pack("<f", sum(each[1:])) for each in words]
    return np.frombuffer(b"".join(entries).ljust(1024, b"\0"), np.uint8)


def test_the_fields_of_a_table(run):
    sram = table((900, -101), (800, 77), (1020, 255))
    found = run(("LoadTables", {"n": 3}), ("Walk", {"m": 2, "n": 3}), sram=sram).view(np.int8)
    assert found[[900, 901, 800, 801, 1020, 1021]].tolist() == [-101, -101, 77, 77, -1, -1]


@pytest.mark.parametrize(
    ("places", "repeated"),
    [
        ((7, 7, 50), 7),
        ((7, 50, 7), 7),
        ((7, 50, 60, 7), None),
        ((7, 50, 60, 8), 8),
        ((7, 50, 60, 8, 90), 8),
        ((7, 50, 8, 60, 90), None),
    ],
)
def test_a_distance_counts_the_steps_of_all_its_loops(run, places, repeated):
    sram, count = table(*((place, 1) for place in places)), len(places)
    code = ("LoadTables", {"n": count}), ("Walk", {"m": 2, "n": count})
    if repeated is None:
        assert run(*code, sram=sram)[places[-1] + 1] == 1
        return
    with pytest.raises(targets.StreamError, match=rf"\(Walk\): place is {repeated} in two steps"):
        run(*code, sram=sram)


def test_a_counter_picks_a_register(run):
    sram, gains = table(*((0, 1, 0.1 * k) for k in range(6))), [3, -2, 0, 100]
    setters = [("SetGain", {"index": index, "value": value}) for index, value in enumerate(gains)]
    found = run(*setters, ("Weigh", {"dest": 100, "n": 6}), sram=sram)
    expected = [np.float16(float(np.float32(0.1 * k)) * gains[k % 4]) for k in range(6)]
    assert at(found, "f2", 100, 6).tolist() == expected
    run(*setters[:2], ("Weigh", {"dest": 100, "n": 2}), sram=sram)
    with pytest.raises(targets.StreamError, match=r"it reads gains\[2\], which is not set"):
        run(*setters[:2], ("Weigh", {"dest": 100, "n": 3}), sram=sram)


def test_a_register_may_be_set_from_itself(run):
    random, code, expected, pointer = Random(0), [], SRAM.copy(), 0
    for turn in range(60):
        if turn % 13 == 0:
            pointer = random.randrange(900)
            code.append(("Point", {"dest": pointer}))
        fields = {"index": random.randrange(8), "value": random.randrange(128)}
        expected[pointer], pointer = fields["value"], pointer + 1 + fields["index"]
        code.append(("Append", fields))
    assert np.array_equal(run(*code), expected)


def test_instructions_with_kernels_run_among_the_others(run):
    code = [("Load", {"dest": 8, "n": 4}), ("Negate", {"dest": 16, "src": 8, "n": 4})]
    found = run(
        *code, ("Slide", {"dest": 24, "src": 16, "n": 2}), sram=b"", host=bytes([1, 0, 3, 0])
    )
    assert at(found, "i2", 24, 2).tolist() == [256, 254]


@pytest.mark.parametrize(
    ("code", "message"),
    [
        (
            [("Store", {"src": 6, "n": 4})],
            r"0 at byte 0 \(Store\): it reads byte 8 of sram, which was never",
        ),
        (
            [("Negate", {"dest": 20, "src": 6, "n": 4})],
            r"\(Negate\): it reads byte 8 of sram, which was never",
        ),
        (
            [("Slide", {"dest": 10, "src": 6, "n": 3})],
            "it reads byte 8 of sram, which was never written",
        ),
        ([("Load", {"far": 60, "n": 9})], "it reads byte 64 of host, which has 64"),
        ([("Load", {"dest": 1020, "n": 9})], "it writes byte 1024 of sram, which has 1024"),
        ([("Slide", {"dest": 1, "n": 1})], "the address 1 in sram is no multiple of 2"),
        ([("Walk", {"m": 1, "n": 1})], "it reads entry 0 of steps, which was never written"),
        (
            [("LoadTables", {"n": 1}), ("Turn", {"m": 5})],
            "it reads entry 0 of rows, which was never",
        ),
        ([("Append", {})], "it reads pointer, which is not set"),
        (
            [("Point", {}), ("SetGain", {"index": 4})],
            r"1 at byte 9 \(SetGain\): gains of 4 has no index 4",
        ),
        ([("Combine", {"name": "limit"})], 'it requires name != "limit" or m > 0, but has .*m=0'),
    ],
)
def test_a_fault_names_its_instruction_and_its_cause(run, code, message):
    with pytest.raises(targets.StreamError, match=message):
        run(*code, sram=bytes(8))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"m": 4}, "it reads entry 4 of tiles, which has 4"),
        ({"n": 4}, "an entry of 4 has no index 4"),
    ],
)
def test_an_index_stays_inside_its_memory_and_its_entry(run, fields, message):
    with pytest.raises(targets.StreamError, match=message):
        run(("LoadTables", {"m": 4}), ("Turn", fields))


def test_what_an_earlier_turn_wrote_counts_as_written(run):
    found = run(("Slide", {"dest": 2, "src": 0, "n": 100}), sram=bytes(2))
    assert at(found, "i2", 0, 101).tolist() == list(range(101))


def test_a_new_segment_finds_nothing_but_the_images(isa, engine):
    simulator = targets.Simulator(isa, {"host": bytes(8), "sram": bytes(2)}, engine=engine)
    simulator.run(word(isa, "Load", dest=2, n=2) + word(isa, "Point") + word(isa, "Store", n=4))
    simulator.run(word(isa, "Store", n=2))
    for kind, fields, cause in [("Store", {"n": 4}, "never written"), ("Append", {}, "not set")]:
        with pytest.raises(targets.StreamError, match=cause):
            simulator.run(word(isa, kind, **fields))
