"""Describes an instruction that has operands and a kernel by the bytes that it touches."""

import math
from collections.abc import Mapping

import nodegen_runtime as rt
from nodegen.testing.programs.kinds import Instruction
from nodegen_runtime.errors import FORMULA_ERRORS
from nodegen_runtime.formulas.terms import INDEX, Terms
from nodegen_runtime.tensor import Array
from nodegen_toolkit.targets import Decoded, InstructionSet, Simulator
from nodegen_toolkit.targets.encodings import HOST
from nodegen_toolkit.targets.meanings import Assignment, Input, Meaning
from nodegen_toolkit.targets.simulation.operands import checked


class NoInstruction(Exception):
    """Some fields describe no instruction that can run."""


def try_kernel(isa: InstructionSet, instruction: Instruction, image: Array) -> None:
    """Raise NoInstruction if the kernel fails, as it may on shapes that no compiler would give."""
    try:
        Simulator(isa, {HOST: image.tobytes()}, engine="numpy").bind_alone(instruction.word())()
    except rt.RunError as error:
        raise NoInstruction from error


def operand_meaning(
    isa: InstructionSet, instruction: Instruction, memories: Mapping[str, Array]
) -> Meaning:
    """A meaning that reads each input, and writes zeros to each output unless it is a plain copy.

    It holds for any addresses, but only for these shapes. A scratch operand gets a "scratch" term.
    """
    encoding, terms = instruction.kind.encoding, Terms()
    try:
        inst, starts = checked(Decoded(0, 0, encoding, instruction.values()), memories)
    except (*FORMULA_ERRORS, rt.NodegenError) as error:
        raise NoInstruction from error
    zero, is_copy = terms.constant(0), type(inst) in isa.transfers
    is_copy = is_copy and len({(each.dtype, each.size) for each in inst.operands}) == 1
    inputs: list[Input] = []
    requires, reads, writes = [], [], []
    for coding, spec, buffer, at in zip(
        encoding.operands, inst.operand_specs, inst.operands, starts, strict=True
    ):
        start, memory, size = terms.constant(at), buffer.memory or HOST, buffer.dtype.itemsize
        if isinstance(coding.address, str) and coding.address in instruction.fields:
            start = terms.input(len(inputs), INDEX)
            inputs.append(Input("field", coding.address))
            step = math.lcm(size, isa.memories[memory].alignment if buffer.memory else 1)
            rest = terms.apply("remainder", start, terms.constant(step))
            requires.append((terms.apply("eq", rest, zero), "an aligned address"))
        counter = terms.counter("element", terms.constant(buffer.size))
        address = terms.apply("add", start, terms.apply("mul", counter, terms.constant(size)))
        load = terms.load(terms.tensor(memory, rt.TensorType(buffer.dtype, [0])), [address])
        value = terms.constant(0, load.dtype)
        if spec.kind == "scratch":
            value = terms.term("scratch", load.dtype)
        reads += [Assignment((counter,), (), None, load)] if spec.reads else []
        writes += [Assignment((counter,), (), load, value)] if spec.writes else []
    if is_copy:
        reads, writes = [], [writes[0]._replace(value=reads[-1].value)]
    return Meaning(terms, inputs, requires, [*reads, *writes], [], zero, zero, {}, [], zero)
