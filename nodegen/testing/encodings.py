"""Checks that an instruction decodes to what was encoded, in Python and through the C header."""

import math
from collections.abc import Iterator
from random import Random

import nodegen_runtime as rt
from nodegen.builders.inheritance import lineage
from nodegen.encoding_model import KnownWord
from nodegen.model import InstrDef, OpSetDef
from nodegen.testing.devices import check_bytes
from nodegen.testing.findings import Fault, Outcome
from nodegen.testing.header import NoCompiler, read_in_c
from nodegen.testing.programs.checks import check_engines
from nodegen_runtime.errors import FORMULA_ERRORS
from nodegen_toolkit.targets import BitField, Encoding, InstructionSet, Placed
from nodegen_toolkit.targets.instruction_set import instruction_sets_in

_ATTEMPTS = 40
"""For each case. Random fields often describe no instruction, such as one of negative size."""
_CASES_PER_PROGRAM = 6


def instruction_set(opset: OpSetDef) -> InstructionSet:
    """That of a package, or of the last that it extends which has one."""
    return instruction_sets_in(each.name for each in lineage([opset]))[-1]


def check_encoding(opset: OpSetDef, instr: InstrDef, rng: Random, draws: int) -> Outcome:
    isa = instruction_set(opset)
    encoding = isa.encodings[isa.opset.instructions[instr.name]]
    cases = list(_cases(encoding, rng, max(draws, 1)))
    if not cases:
        return Outcome(["no random values of its fields make an instruction"], has_run=False)
    words = [_round_trip(isa, placed) for placed in cases]
    words += (
        [_known(isa, instr, each) for each in instr.encoding.examples] if instr.encoding else []
    )
    if instr.meaning:
        outcome = check_engines(isa, instr.name, rng, max(draws // _CASES_PER_PROGRAM, 1))
    else:
        outcome = Outcome(check_bytes(opset, instr, encoding.instruction, rng, max(draws, 1)))
    try:
        readings = read_in_c(opset, words)
    except NoCompiler as reason:
        return Outcome([*outcome.unchecked, f"the C header: {reason}"], outcome.has_run)
    for word, reading in zip(words, readings, strict=True):
        (decoded,) = isa.decode(word)
        expected = (decoded.kind, dict(decoded.fields), word)
        if reading != expected:
            raise Fault(f"the C header reads and writes {reading}, but Python {expected}")
    return outcome


def _known(isa: InstructionSet, instr: InstrDef, word: KnownWord) -> bytes:
    """A known word with only the bits that the instruction uses, once it decodes to that."""
    try:
        found = list(isa.decode(word.code))
    except rt.NodegenError as error:
        raise Fault(f"its known word does not decode: {error}", word.at) from error
    if [each.kind for each in found] != [instr.name]:
        raise Fault(f"its known word decodes to {'; '.join(map(str, found))}", word.at)
    return found[0].encoding.format.pack(found[0].fields).to_bytes(len(word.code), "little")


def _cases(encoding: Encoding, rng: Random, draws: int) -> Iterator[Placed]:
    """Random instructions, and for each field one in which it has all its bits set."""
    for full in [*encoding.fields, *[None] * draws]:
        for attempt in range(_ATTEMPTS):
            share_of_small = attempt / _ATTEMPTS * 2
            values = {each.name: _draw(each, rng, share_of_small) for each in encoding.fields}
            if full is not None and full.type != "float" and not full.cases:
                values[full.name] = full.read(full.mask)
            try:
                placed = encoding.build({**values, **encoding.fixed})
            except FORMULA_ERRORS:
                continue
            yield placed
            break


def _draw(field: BitField, rng: Random, share_of_small: float) -> object:
    if field.cases:
        return rng.choice(field.cases)
    width = min(field.width, rng.randint(1, 3)) if rng.random() < share_of_small else field.width
    value = field.read(field.placed(rng.getrandbits(width)))
    return 0.0 if isinstance(value, float) and math.isnan(value) else value


def _round_trip(isa: InstructionSet, placed: Placed) -> bytes:
    try:
        word = isa.encode(*placed)
        (decoded,) = isa.decode(word)
        back = decoded.encoding.build(decoded.fields)
    except rt.NodegenError as error:
        raise Fault(f"encoding and decoding {_described(placed)} fails: {error}") from error
    if _described(back) != _described(placed):
        raise Fault(f"{_described(placed)} decodes to {_described(back)}")
    return word


def _described(placed: Placed) -> str:
    pairs = zip(placed.inst.operands, placed.addresses, strict=True)
    operands = [f"{buffer.type} at {address}" for buffer, address in pairs]
    members = [f"{name}={value!r}" for name, value in placed.inst.members.items()]
    return f"{placed.inst.kind}({', '.join([*operands, *members])})"
