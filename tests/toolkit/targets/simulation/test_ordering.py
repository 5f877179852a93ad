"""Queues, tokens, interlocks and cycles, against a device that is stepped cycle by cycle."""

from collections import Counter
from random import Random

import pytest

from described_devices import isa_of, word
from nodegen_toolkit import targets

UNITS = {
    "a": {"queue": 2, "latency": 0},
    "b": {"queue": 99, "latency": 3},
    "c": {"queue": 3, "latency": 1},
}


def spec(has_tokens):
    lines = ["device: trio", "memories: {cells: {entry: int32, depth: 6}}", "units:"]
    for name, unit in UNITS.items():
        others = [other for other in UNITS if other != name]
        tokens = {key: {e: f"{key}_{e}" for e in others} for key in ("signals", "awaits")}
        lines.append(f"  {name}: {unit | tokens if has_tokens else unit}")
    bits = ", ".join(f"{key}_{name}: 1" for key in ("signals", "awaits") for name in UNITS)
    lines.append(
        f"formats: {{f: {{bits: 24, pack: {{op: 2, to: 3, src: 3, n: 1, time: 4, {bits}}}}}}}"
    )
    lines.append("instrs:")
    for number, name in enumerate(UNITS):
        does = "for: {i: n}, does: 'cells[to] = 3 * cells[src] + 1', cycles: time"
        lines.append(
            f"  {name.upper()}: {{format: f, fixed: {{op: {number}}}, unit: {name}, {does}}}"
        )
    return "\n".join(lines)


@pytest.fixture(scope="module")
def isas(make_pack):
    return {each: isa_of(make_pack, f"trio_{int(each)}", spec(each)) for each in (False, True)}


def conflict(one, other):
    touched = {one["to"], one["src"]}, {other["to"], other["src"]}
    return one["n"] and other["n"] and (one["to"] in touched[1] or other["to"] in touched[0])


def stepped(program, has_tokens):
    """Each instruction's start, and those that are known to have finished by then, or None."""
    queues = {name: [n for n, (unit, _) in enumerate(program) if unit == name] for name in UNITS}
    starts, done, known, pops, waits = {}, {}, {}, Counter(), {}
    for number, (unit, fields) in enumerate(program):
        waits[number] = set()
        for other, members in queues.items():
            waits[number].update([n for n in members if n <= number][: -UNITS[other]["queue"]])
            if fields.get(f"awaits_{other}"):
                pushes = [n for n in members if program[n][1].get(f"signals_{unit}")]
                waits[number].add([*pushes, *[None] * 99][pops[unit, other]])
                pops[unit, other] += 1
        for earlier, (other, theirs) in enumerate(program[:number]):
            reads_it = fields["n"] and theirs["n"] and theirs["to"] == fields["src"]
            if reads_it if other == unit else not has_tokens and conflict(fields, theirs):
                waits[number].add(earlier)
    free, seen = dict.fromkeys(UNITS, 0), {name: set() for name in UNITS}
    for now in range(20 * len(program)):
        while ready := [
            queue.pop(0)
            for unit, queue in queues.items()
            if queue
            and free[unit] <= now
            and all(done.get(n, now + 1) <= now for n in waits[queue[0]])
        ]:
            for number in ready:
                unit, fields = program[number]
                starts[number], free[unit] = now, now + fields["time"]
                done[number] = free[unit] + UNITS[unit]["latency"]
                seen[unit] |= {number}.union(*(known[n] for n in waits[number]))
                known[number] = set(seen[unit])
    return (starts, done, known) if len(starts) == len(program) else None


def drawn(random, has_tokens):
    program = []
    for _ in range(random.randint(1, 12)):
        fields = {
            "to": random.randrange(6),
            "src": random.randrange(6),
            "time": random.randrange(9),
        }
        program.append((random.choice("abc"), fields | {"n": int(random.random() < 0.6)}))
    for _ in range(random.randrange(9) if has_tokens else 0):
        ends = sorted(random.choices(range(len(program)), k=2), reverse=random.random() < 0.2)
        (sender, push), (receiver, pop) = (program[each] for each in ends)
        if sender != receiver:
            push[f"signals_{receiver}"], pop[f"awaits_{sender}"] = 1, 1
    return program


@pytest.mark.parametrize("engine", ["c", "numpy"])
@pytest.mark.parametrize("has_tokens", [False, True], ids=["interlocks", "tokens"])
def test_random_programs_run_as_a_stepped_device_does(isas, has_tokens, engine):
    random, isa, outcomes = Random(0), isas[has_tokens], Counter()
    for _ in range(300 if has_tokens else 60):
        program = drawn(random, has_tokens)
        code = b"".join(word(isa, unit.upper(), **fields) for unit, fields in program)
        simulator = targets.Simulator(isa, {"cells": bytes(24)}, engine=engine)
        starts, done, known = stepped(program, has_tokens) or (None, None, None)
        pairs = [(m, n) for n in range(len(program)) for m in range(n)]
        pairs = [(m, n) for m, n in pairs if conflict(program[m][1], program[n][1])]
        if starts is None or any(m not in known[n] and n not in known[m] for m, n in pairs):
            outcome = "waits for ever" if starts is None else "is in a race with instruction"
            with pytest.raises(targets.StreamError, match=outcome):
                simulator.run(code)
            outcomes[outcome] += 1
            continue
        timeline, cells = simulator.run(code), [0] * 6
        assert [event.start for event in timeline.events] == [starts[n] for n in sorted(starts)]
        assert timeline.cycles == max(done.values())
        for number in sorted(known, key=lambda n: len(known[n])):
            if (fields := program[number][1])["n"]:
                cells[fields["to"]] = 3 * cells[fields["src"]] + 1
        assert simulator.memories["cells"].view("int32").tolist() == cells
        outcomes["runs"] += 1
    assert min(outcomes.values()) >= 10 and len(outcomes) == (3 if has_tokens else 1)


def test_a_pop_may_stand_before_its_push(isas):
    isa = isas[True]
    code = word(isa, "A", to=1, src=0, n=1, awaits_b=1) + word(isa, "B", n=1, time=2, signals_a=1)
    simulator = targets.Simulator(isa, {"cells": bytes(4)})
    assert [event.start for event in simulator.run(code).events] == [5, 0]
    assert simulator.memories["cells"].view("int32")[:2].tolist() == [1, 4]


def test_a_deadlock_names_both_instructions(isas):
    isa = isas[True]
    code = word(isa, "A", awaits_b=1, signals_b=1) + word(isa, "B", awaits_a=1, signals_a=1)
    message = r"instruction 0 at byte 0 \(A\): it waits for ever .* instruction 1 at byte 3 \(B\)"
    with pytest.raises(targets.StreamError, match=message):
        targets.Simulator(isa, {}).run(code)


SHARED_BUS = """
device: shared
memories: {cells: {entry: int8, depth: 8}}
units: {load: {bus: dram}, store: {bus: dram, latency: 2}, alu: {bus: dram}}
formats: {f: {bits: 24, pack: {op: 2, at: 3, far: 8, time: 8}}}
instr_bases: {timed: {format: f, cycles: time}}
instrs:
  Load: {base: timed, fixed: {op: 0}, unit: load, does: "cells[at] = host(int8, far)[0]"}
  Store: {base: timed, fixed: {op: 1}, unit: store, does: "host(int8, far)[0] = cells[at]"}
  Work: {base: timed, fixed: {op: 2}, unit: alu, does: "cells[at] = cells[at] + 1"}
"""


def test_a_bus_goes_to_the_transfer_that_has_waited_longest(make_pack):
    isa = isa_of(make_pack, "shared_bus", SHARED_BUS)
    listing = """
        Load at=0 time=10
        Work at=0 time=25
        Store at=0 far=1 time=7
        Load at=1 time=20
        Load at=2 time=20
        Load at=3 time=20
    """
    timeline = targets.Simulator(isa, {"host": bytes(2)}, engine="numpy").run(isa.assemble(listing))
    # The work needs no bus. The store is ready at 35, and goes before the load that is at 50.
    assert [each.start for each in timeline.events] == [0, 10, 50, 10, 30, 57]
