"""Writes a device as C that decodes and runs its code, for a test bench or a bundle.

The functions of its assignments are the simulator's, with checks of their bounds alone.
"""

from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import nodegen_runtime as rt
from nodegen_runtime.formulas.terms import Term
from nodegen_runtime.names import Names
from nodegen_runtime.tensor import as_dtype, working_dtype
from nodegen_toolkit.c_backend.bundles.text import identifier, quoted
from nodegen_toolkit.c_backend.formulas.expressions import ctype
from nodegen_toolkit.c_backend.toolchain import ELEMENT_FLAGS, FLAGS
from nodegen_toolkit.files.destinations import RecordedFolder
from nodegen_toolkit.targets.bit_fields import BitField
from nodegen_toolkit.targets.encodings import HOST, Encoding
from nodegen_toolkit.targets.instruction_set import InstructionSet
from nodegen_toolkit.targets.meanings import Meaning, inputs_in, requiring
from nodegen_toolkit.targets.simulation import c_source
from nodegen_toolkit.targets.simulation.c_writer import CheckingWriter
from nodegen_toolkit.targets.simulation.segment import MOST_WORK
from nodegen_toolkit.targets.stream import chunks_of
from nodegen_toolkit.targets.vectors import places_of


class Problem(NamedTuple):
    """What a fault says, as C strings that go `before` and `after` a number.

    That is its value, counted in `step` bytes, unless the step is 0.
    """

    before: str
    after: str = '""'
    step: int = 0


def write_model(isa: InstructionSet, folder: str | PathLike[str]) -> None:
    """Write the C model of a device, its SystemVerilog imports for DPI, and a Makefile.

    Their names start with that of the package. It raises `CompileError` if no instruction says what
    it `does`, and `FileExistsError` if it would replace anything but an earlier model.
    """
    if not isa.meanings:
        problem = "only instructions with `format` and `does` can run without Python"
        raise rt.CompileError(f"{isa.opset.name} has no C model, since {problem}")
    model = Model(isa, identifier(isa.opset.name))
    files = model.files() | {
        f"{model.name}.sv": model.rendered("model.sv"),
        "Makefile": model.rendered("model.mk", flags=[*FLAGS, "-O3", *ELEMENT_FLAGS]),
    }
    contents = {name: [text.encode()] for name, text in files.items()}
    RecordedFolder(Path(folder), model.name).write(contents, keystone="Makefile")


class Model:
    """The C of an instruction set. Its `name` is the `prefix` with `_model`.

    Without `has_fast_loops` it is small and slow, and suits a machine of 32 bits too.
    """

    def __init__(self, isa: InstructionSet, prefix: str, *, has_fast_loops: bool = True) -> None:
        self.isa, self.name, self.has_fast_loops = isa, f"{prefix}_model", has_fast_loops
        self._memories = {name: number for number, name in enumerate([HOST, *isa.memories])}
        self.registers = isa.device.registers if isa.device else {}
        self.first_cells, self.cells = dict[str, int](), 0
        for name, register in self.registers.items():
            self.first_cells[name] = self.cells
            self.cells += register.length or 1
        self.problems: list[Problem] = []
        self._calls, functions = c_source.assignment_calls(
            isa, self._memories, lambda memory, _: f"touch_{self._memories[memory]}"
        )
        self._functions = [e if has_fast_loops else e._replace(checks=()) for e in functions]
        self.kinds = [self._kind(*each) for each in enumerate(isa.encodings.values())]
        self.word_bytes = max(each.format.nbytes for each in isa.encodings.values())

    def files(self) -> dict[str, str]:
        """The text of the header and of the source, by their names."""
        headers = c_source.headers(has_fast_loops=self.has_fast_loops)
        source = self.rendered(
            "model.c", headers=headers, functions=self._functions, memories=len(self._memories)
        )
        return {f"{self.name}.h": self.rendered("model.h"), f"{self.name}.c": source}

    def rendered(self, template: str, **more: Any) -> str:
        names = Names()
        places = {names.unique(identifier(each)): each for each in places_of(self.isa)}
        shared = {"model": self, "name": self.name, "places": places, "quoted": quoted}
        return c_source.rendered(template, **shared, **more)

    def _kind(self, number: int, encoding: Encoding) -> dict[str, Any]:
        """What the template needs to decode and to run one kind of instruction."""
        isa, cls = self.isa, encoding.instruction
        forbidden = (1 << 8 * encoding.format.nbytes) - 1 & ~isa._allowed_bits[number]
        kind = {
            "name": quoted(cls.kind),
            "bytes": encoding.format.nbytes,
            "unit": isa.unit_number(cls),
            "opcode": list(_chunks(encoding.mask, encoding.pattern)),
            "forbidden": list(_chunks(forbidden, 0)),
            "cases": [(_bits_of(e), len(e.cases)) for e in encoding.fields if e.cases],
            "awaits": list(self._tokens(encoding, "awaits")),
            "signals": list(self._tokens(encoding, "signals")),
            "runs": cls in isa.meanings or cls.is_no_op,
        }
        meaning = isa.meanings.get(cls)
        if meaning is None:
            return kind | {"inputs": [], "checks": [], "calls": [], "settings": []}
        roots = [meaning.work, *(each for each, _ in meaning.requires)]
        roots += [term for _, *terms in meaning.settings for term in terms]
        inputs = inputs_in(*roots, *meaning.assigned_from())
        names = {term: f"x{place}" for place, term in enumerate(inputs)}
        calls = [
            (e.function, self._add_problems(meaning, e.problems), [names[t] for t in e.inputs])
            for e in self._calls
            if e.kind == number
        ]
        declared = [
            f"const {ctype(term.dtype)} {name} = {self._input(encoding, meaning, term)};"
            for term, name in names.items()
        ]
        checks, settings = self._checks(meaning, inputs), self._settings(meaning, inputs)
        return kind | {"inputs": declared, "checks": checks, "calls": calls, "settings": settings}

    def _tokens(self, encoding: Encoding, key: str) -> Iterator[tuple[int, str]]:
        """Each unit that an instruction may await or signal, with the C for whether it does."""
        names, own = [e.name for e in self.isa.units], self.isa.unit_number(encoding.instruction)
        fields = {field.name: field for field in encoding.fields}
        for other, name in getattr(self.isa.units[own], key).items() if own < len(names) else ():
            if name in fields:
                yield names.index(other), f"(uint64)({_value_of(fields[name])} != 0)"

    def _input(self, encoding: Encoding, meaning: Meaning, term: Term) -> str:
        source, name, cell = meaning.inputs[term.detail]
        if source == "field":
            return _value_of(encoding.format.fields[name])
        place = self.first_cells[name] + cell
        if source == "is_set":
            return f"r->is_set[{place}]"
        return f"r->cells[{place}].{self._member(name)}"

    def _member(self, register: str) -> str:
        is_float = working_dtype(as_dtype(self.registers[register].dtype)).kind == "f"
        return "real" if is_float else "whole"

    def _checks(self, meaning: Meaning, inputs: list[Term]) -> list[str]:
        """The lines that refuse an instruction before it runs."""
        writer = self._writer(meaning, inputs)
        terms, zero = meaning.terms, meaning.terms.constant(0)
        is_short = terms.apply("le", meaning.work, terms.constant(MOST_WORK, meaning.work.dtype))
        conditions = [(each, f"it requires {text}") for each, text in meaning.requires]
        for condition, text in [*conditions, (is_short, "its loops are past the limit")]:
            writer.value(requiring(terms, condition, zero, text))
        return self._lines_of(writer, meaning)

    def _settings(self, meaning: Meaning, inputs: list[Term]) -> list[str]:
        writer = self._writer(meaning, inputs)
        found = [(name, *map(writer.value, terms)) for name, *terms in meaning.settings]
        for name, cell, value in found:
            place = f"{self.first_cells[name]} + {cell}"
            writer.line(
                f"r->cells[{place}].{self._member(name)} = {value}, r->is_set[{place}] = 1;"
            )
        return self._lines_of(writer, meaning) if found else []

    def _writer(self, meaning: Meaning, inputs: list[Term]) -> CheckingWriter:
        # These terms read no memory, and so touch none.
        return CheckingWriter(meaning, inputs, self._memories, lambda load, writes: "")

    def _lines_of(self, writer: CheckingWriter, meaning: Meaning) -> list[str]:
        return [
            f"s->first_problem = {self._add_problems(meaning, writer.problems)};",
            *writer.lines,
        ]

    def _add_problems(self, meaning: Meaning, problems: list[tuple[Term, bool]]) -> int:
        """Put the words for some problems into the table, and return where they start."""
        first = len(self.problems)
        self.problems += [self._problem(meaning, *each) for each in problems]
        return first

    def _problem(self, meaning: Meaning, term: Term, writes: bool) -> Problem:
        if term.kind == "require":
            before, value, after = term.detail.partition("{}")
            return Problem(quoted(before), quoted(after), int(bool(value)))
        memory = meaning.memory_of(term)
        step = self.isa.device.entry_bytes.get(memory) if self.isa.device else None
        before = f"it {'writes' if writes else 'reads'} {'entry' if step else 'byte'} "
        return Problem(quoted(before), quoted(f", which lies outside {memory}"), step or 1)


def _chunks(mask: int, bits: int) -> Iterator[tuple[int, str, str]]:
    """Each 64 bits of a word in which a mask has ones: their place, the mask and the `bits`."""
    for place, (own_mask, own_bits) in enumerate(chunks_of(mask, bits)):
        if own_mask:
            yield place, f"{own_mask:#x}u", f"{own_bits:#x}u"


def _bits_of(field: BitField) -> str:
    """The C for a field's bits in `word`."""
    parts, below = [], 0
    for low, width in field.pieces:
        parts += [f"bits(word, {low}, {width}){f' << {below}' if below else ''}"] * (width > 0)
        below += width
    return f"({' | '.join(parts)})" if len(parts) > 1 else next(iter(parts), "0")


def _value_of(field: BitField) -> str:
    bits = _bits_of(field)
    if field.type == "float":
        return f"{'float' if field.width == 32 else 'double'}_of_bits({bits})"
    bits = f"sign_extended({bits}, {field.width})" if field.type == "signed" else bits
    scaled = f"{bits} * {field.scale}u" if field.scale > 1 else bits
    return f"{scaled} + {field.offset % (1 << 64)}u" if field.offset else scaled
