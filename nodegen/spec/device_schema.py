"""The keys of the spec language that describe a device."""

from nodegen.spec.forms import BOOL, NUMBER, TEXT, Either, Form, ListOf, MapOf, Record, Word

_Keys = dict[str, tuple[Form, str]]
_NAMES = ListOf(TEXT)
_DOC: _Keys = {"doc": (TEXT, "Describes the entry in the reference and in the C header.")}
_BYTE_ENERGIES: _Keys = {
    "read_energy": (NUMBER, "Gives the picojoules that an instruction takes to read one byte."),
    "write_energy": (NUMBER, "Gives the picojoules that an instruction takes to write one byte."),
}

MEMORY = Record(
    {
        **_DOC,
        "bytes": (NUMBER, "Gives the size of a memory whose addresses count bytes."),
        "alignment": (
            NUMBER,
            "Makes each buffer start at a multiple of this many bytes. The default is 8.",
        ),
        "entry": (
            TEXT,
            "Gives the type of each entry, such as int8[16]. The name of a format makes a table.",
        ),
        "depth": (NUMBER, "Gives the number of entries."),
        **_BYTE_ENERGIES,
    }
)
REGISTER = Record(
    {**_DOC, "type": (TEXT, "Gives a dtype, or an array type such as uint16[4].")}, short="type"
)
UNIT = Record(
    {
        **_DOC,
        "signals": (
            MapOf(TEXT),
            "Names, for another unit, the field that sends it a token after the instruction.",
        ),
        "awaits": (
            MapOf(TEXT),
            "Names, for another unit, the field that waits for one of its tokens first.",
        ),
        "queue": (
            NUMBER,
            "Gives the number of unfinished instructions that the unit holds. When it is full, no "
            "later instruction reaches any unit.",
        ),
        "latency": (
            NUMBER,
            "Gives the cycles that an instruction takes to finish after it has freed the unit.",
        ),
        "bus": (
            TEXT,
            "Names a bus. Of the units that share it, one at a time reaches the host's memory.",
        ),
    },
    short="doc",
    is_short_optional=True,
)
_FIELD: _Keys = {
    **_DOC,
    "type": (
        Word("field type", ("unsigned", "signed", "float")),
        "Says how the bits are read. The default is `unsigned`.",
    ),
    "scale": (NUMBER, "Multiplies the number in the bits to give the field's value."),
    "offset": (NUMBER, "Adds this number, after the scale, to give the field's value."),
    "cases": (_NAMES, "Lists the names that the numbers in the field stand for, from 0 on."),
}
BIT_FIELD = Record(
    {
        **_FIELD,
        "bits": (
            ListOf(TEXT),
            "Gives the field's one bit, or a range of bits such as 8..15, which includes both "
            "ends. A field in pieces has a list of those, the low one first.",
        ),
    },
    short="bits",
    lists_too=True,
)
PACKED_FIELD = Record({**_FIELD, "width": (NUMBER, "Gives the number of bits.")}, short="width")
_EXAMPLES: _Keys = {
    "examples": (
        ListOf(
            Record(
                {
                    "fields": (MapOf(NUMBER), "Gives the value of each field that is not 0."),
                    "hex": (
                        TEXT,
                        "Gives the bytes in the order of the code, or after 0x as one number.",
                    ),
                }
            )
        ),
        "Lists known words, which the layout of the bits is checked against.",
    )
}
FORMAT = Record(
    {
        **_DOC,
        "base": (_NAMES, "Names the formats whose length and fields this one takes over."),
        "bits": (NUMBER, "Gives the length of an instruction in bits."),
        "fields": (MapOf(BIT_FIELD), "Declares the bit fields, which must not overlap."),
        "pack": (
            MapOf(PACKED_FIELD),
            "Declares fields by their widths, after all others. A name such as _ is a gap.",
        ),
        **_EXAMPLES,
    }
)
ENCODED_OPERAND = Record(
    {
        "type": (
            TEXT,
            "Gives the operand's type as a signature over fields, such as int8[rows, columns] or "
            "bytes[size].",
        ),
        "address": (
            TEXT,
            "Names the field that holds the address, or gives a fixed address. The default is the "
            "field with the operand's name.",
        ),
    },
    short="type",
)
ENCODING = Record(
    {
        "format": (TEXT, "Names the entry of `formats` that lays out the bits."),
        "opcode": (
            Either(NUMBER, MapOf(NUMBER)),
            "Gives the number in the field `opcode`, or maps several fields to their numbers.",
        ),
        "operands": (
            MapOf(ENCODED_OPERAND),
            "Says which fields hold the type and the address of each operand.",
        ),
        "members": (
            MapOf(_NAMES),
            "Names the field that holds a member, where the two names differ. A list has a field "
            "for each of its numbers.",
        ),
    }
)
_LOOPS: _Keys = {
    "for": (
        MapOf(ListOf(TEXT)),
        "Declares loops, outermost first. Each counter has an extent, or [start, stop].",
    )
}
STATEMENT = Record(
    {**_LOOPS, "does": (ListOf(TEXT), "Gives the assignments that run in these loops.")},
    short="does",
)
DISTANCE = Record(
    {
        "of": (TEXT, "Gives a formula, such as an address, that must not come again too soon."),
        "at_least": (NUMBER, "Gives the least distance between two steps with the same value."),
        "along": (
            _NAMES,
            "Names the counters of `for` whose steps are counted. The default is all of them.",
        ),
    }
)
MEANING_KEYS: _Keys = {
    "format": (TEXT, "Names the format, whose fields the instruction's formulas read."),
    "fixed": (MapOf(NUMBER), "Gives the fields that have one value, such as the opcode."),
    **_LOOPS,
    "does": (
        ListOf(STATEMENT),
        "Gives assignments to memories. Each runs over all its iterations before the next starts.",
    ),
    "require": (ListOf(TEXT), "Lists conditions that the fields and registers must meet."),
    "sets": (MapOf(TEXT), "Gives a formula for each register that the instruction sets."),
    "distance": (
        ListOf(DISTANCE),
        "Lists values that the hardware cannot take again within a few steps of the loops.",
    ),
    "energy": (TEXT, "Gives a formula for the picojoules that it takes, beside its memories'."),
    **_EXAMPLES,
}
"""The keys of an instruction that is described by its fields."""
INSTRUCTION_KEYS: _Keys = {
    "unit": (TEXT, "Names the entry of `units` that runs the instruction."),
    "cycles": (TEXT, "Gives a formula for how many cycles the instruction keeps its unit busy."),
    "encoding": (
        ENCODING,
        "Gives the opcode, and the bit fields that hold the operands and members.",
    ),
    "transfer": (
        BOOL,
        "If true, an accelerator uses the instruction for each copy between its operands' "
        "memories.",
    ),
    **MEANING_KEYS,
}
PIN = Record(
    {
        "doc": (TEXT, "Says why the choice is made."),
        "tile": (MapOf(NUMBER), "Gives the size of the tiles along some axes, in elements."),
        "slots": (NUMBER, "Gives the most tiles of one buffer that a memory holds at a time."),
        "relay": (BOOL, "If false, the host may not pad or transpose tensors for the device."),
        "without": (_NAMES, "Names instructions that the compiler must not use."),
        "host": (BOOL, "Keeps the nodes on the host if true, and on the device if false."),
    }
)
FILE_KEYS: _Keys = {
    "device": (TEXT, "Names the backend that these specs describe, which needs no Python class."),
    "params": (MapOf(NUMBER), "Names numbers, over which a formula may stand for any number."),
    "memories": (MapOf(MEMORY), "Declares the memories of a device."),
    "registers": (MapOf(REGISTER), "Declares the state that instructions leave for later ones."),
    "units": (MapOf(UNIT), "Declares the parts of a device that can work at the same time."),
    "formats": (MapOf(FORMAT), "Declares the layouts of bits of instructions and of tables."),
    "pins": (
        MapOf(PIN),
        "Makes choices for the compiler, for the nodes whose op or name matches each pattern.",
    ),
    "launch": (
        Record(
            {
                "ends_with": (TEXT, "Names the instruction that runs last in each segment."),
                "cycles": (NUMBER, "Gives the cycles to start a segment and to learn of its end."),
            }
        ),
        "Says how the device runs a segment of code.",
    ),
    "host": (
        Record(
            {
                "step_cycles": (NUMBER, "Gives the cycles for one element, or one term of a sum."),
                "byte_cycles": (NUMBER, "Gives the cycles to read or write one byte."),
                "cycle_energy": (NUMBER, "Gives the picojoules for each cycle of the host's work."),
                **_BYTE_ENERGIES,
            }
        ),
        "Says how long the host's work takes, in the device's cycles, and what its energy is.",
    ),
    "area": (NUMBER, "Gives the device's area in square millimetres, as a formula over params."),
}
