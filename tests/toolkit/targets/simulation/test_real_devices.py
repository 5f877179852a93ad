"""VTA and Gemmini, against programs that were recorded on their makers' own simulators."""

import numpy as np
import pytest

from described_devices import FIXTURES, SPECS, isa_of, word
from nodegen_toolkit import targets
from small_device import read_hex

TOKENS = ("pop_prev", "pop_next", "push_prev", "push_next")


@pytest.fixture(scope="module")
def isas(make_pack):
    # The recorded micro-ops do not keep the distance that VTA's hardware needs.
    return {
        "vta": isa_of(make_pack, "recorded_vta", SPECS["vta"].read_text(), "UOP_DISTANCE=1"),
        "gemmini": isa_of(make_pack, "recorded_gemmini", SPECS["gemmini"].read_text()),
    }


def recorded(device):
    with np.load(FIXTURES / f"{device}_recorded.npz") as file:
        parts = [[file[f"{part}_{n}"] for part in ("code", "before", "after")] for n in range(24)]
    return [(code.tobytes(), before, after) for code, before, after in parts]


@pytest.mark.parametrize("engine", ["c", "numpy"])
@pytest.mark.parametrize("device", ["vta", "gemmini"])
def test_recorded_programs_leave_what_the_makers_simulator_left(isas, device, engine):
    for code, before, after in recorded(device):
        simulator = targets.Simulator(isas[device], {"host": before}, engine=engine)
        simulator.run(code)
        assert np.array_equal(simulator.memories["host"], after)


@pytest.mark.parametrize("device", ["vta", "gemmini"])
def test_vectors_hold_all_that_a_program_reads_and_writes(isas, device, tmp_path):
    code, before, after = recorded(device)[0]
    targets.Simulator(isas[device], {"host": before}).run(code, vectors=tmp_path)
    image = np.full_like(before, 0xEE)
    given, expected = (read_hex(tmp_path / f"host.{each}.hex") for each in ("before", "after"))
    image[list(given)] = list(given.values())
    bench = targets.Simulator(isas[device], {"host": image})
    bench.run(code)
    assert len(given) < len(image) and set(np.flatnonzero(before != after)) <= set(expected)
    for memory in (after, bench.memories["host"]):
        assert memory[list(expected)].tolist() == list(expected.values())


def edited(isa, code, edit):
    """The code with `edit` applied to the list of its kinds and fields."""
    program = [(each.kind, dict(each.fields)) for each in isa.decode(code)]
    return b"".join(word(isa, kind, **unfixed(fields)) for kind, fields in edit(program))


def unfixed(fields):
    return {name: value for name, value in fields.items() if name not in ("opcode", "kind")}


def without(*names):
    return lambda program: [(k, {n: v for n, v in f.items() if n not in names}) for k, f in program]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (without(*TOKENS), r"\(Finish\): it ends the segment, but no token makes it wait for"),
        (without("push_next"), "waits for ever, since .* only 0 of the tokens that it pops"),
        (lambda program: program[:-1], "must end with Finish, but there is none after instruction"),
        (
            lambda program: [program[-1], *program],
            "0 .*: it ends the segment, but more code follows",
        ),
        (lambda program: [("Store", {"pop_prev": 1}), *program], "its pop_prev waits for ever"),
    ],
    ids=["no tokens", "no pushes", "no end", "an early end", "a stray pop"],
)
def test_a_vta_program_that_would_hang_or_go_wrong_is_refused(isas, edit, message):
    for code, before, _ in recorded("vta"):
        with pytest.raises(targets.StreamError, match=message):
            targets.Simulator(isas["vta"], {"host": before}).run(edited(isas["vta"], code, edit))


@pytest.mark.parametrize("engine", ["c", "numpy"])
def test_a_race_names_both_instructions_and_their_memory(isas, engine):
    isa, entry = isas["vta"], {"ys": 1, "xs": 1}
    code = word(isa, "LoadAcc", **entry) + word(isa, "Store", dram=8, push_prev=1, **entry)
    code += word(isa, "Finish", pop_next=1, pop_prev=0)
    message = r"1 at byte 16 \(Store\): .* race with instruction 0 at byte 0 \(LoadAcc\) in acc"
    with pytest.raises(targets.StreamError, match=message):
        targets.Simulator(isa, {"host": bytes(256)}, engine=engine).run(code)


def test_unused_fields_are_ignored_and_other_bits_are_refused(isas):
    isa = isas["gemmini"]
    simulator = targets.Simulator(isa, {})
    code = word(isa, "ConfigEx", c_step=1, ex_scale=2.5)
    assert simulator.run(code).cycles == 1
    with pytest.raises(targets.StreamError, match="bit 8 is set, but no field has it"):
        simulator.run(code[:1] + b"\x01" + code[2:])


def test_loops_past_the_limit_are_refused_at_once(isas):
    isa = isas["vta"]
    code = word(isa, "Gemm", end=8192, outer=16383, inner=16383) + word(isa, "Finish")
    with pytest.raises(targets.StreamError, match=r"past the limit of 2\*\*36 turns"):
        targets.Simulator(isa, {}).run(code)


def test_without_a_compiler_numpy_runs_it(isas, monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    code, before, after = recorded("gemmini")[0]
    simulator = targets.Simulator(isas["gemmini"], {"host": before})
    simulator.run(code)
    assert simulator.engine == "numpy" and np.array_equal(simulator.memories["host"], after)
