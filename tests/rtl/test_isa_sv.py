"""`isa.sv` passes Verilator's lint, and reads drawn words as `isa.py` does."""

import json
import struct
import subprocess
from importlib import import_module
from pathlib import Path
from random import Random

import pytest

from described_devices import FIXTURES, ROOT
from nodegen_toolkit.targets import StreamError

pytestmark = pytest.mark.rtl

WORDS = 60
"""For each instruction."""


def drawn_field(rng, free):
    """A field of any sort, in up to three pieces that it takes off a list of free ones."""
    pieces = [free.pop() for _ in range(min(rng.choice([1, 1, 2, 3]), len(free)))]
    field = {"bits": [f"{each[0]}..{each[-1]}" for each in pieces]}
    width = sum(map(len, pieces))
    if width < 4 and rng.random() < 0.5:
        return field | {"cases": [f"c{n}" for n in range(rng.randint(1, 1 << width))]}
    field["type"] = rng.choice(["signed", "unsigned"])
    if width < 50:
        field["scale"] = rng.choice([1, 1, 2, 3, 16, 1000])
        field["offset"] = rng.choice([0, 0, 1, -1, 1 << width, -(1 << width), 1 << width - 1])
    return field


def drawn_spec(rng, count=12):
    """A device with so many instructions, each of which uses all fields of a format of its own."""
    formats, instrs = {}, {}
    for number in range(count):
        ends = [4]
        for _ in range(rng.randint(1, 12)):
            ends.append(ends[-1] + rng.choice([1, 1, 2, 3, 8, 21]))
        free = list(map(range, ends, ends[1:]))
        rng.shuffle(free)
        fields = {}
        while len(free) > number % 2:
            fields[f"f{len(fields)}"] = drawn_field(rng, free)
        bits = -(-ends[-1] // 8) * 8
        formats[f"form{number}"] = {"bits": bits, "fields": {"opcode": "0..3", **fields}}
        instrs[f"Do{number}"] = {
            "format": f"form{number}",
            "fixed": {"opcode": number},
            "require": [f"{name} >= 0" for name in fields],
        }
    return json.dumps({"device": "drawn", "formats": formats, "instrs": instrs})


EXAMPLES = [e for e in sorted(ROOT.glob("examples/*/specs/*.yaml")) if "\ndevice:" in e.read_text()]
SPECS = {
    **{f"example_{path.stem}": path.read_text() for path in EXAMPLES},
    **{f"fixture_{path.stem}": path.read_text() for path in sorted(FIXTURES.glob("*.yaml"))},
    "operands": (ROOT / "tests/fixtures/vta.yaml").read_text(),
    "awkward": (ROOT / "tests/fixtures/awkward_names.yaml").read_text(),
    "drawn": drawn_spec(Random(0)),
    "lone": "device: lone\nformats: {word: {bits: 8}}\ninstrs: {Stop: {format: word}}",
    "bare": "device: bare",
}
BENCH = """
module {package}_bench;
  import {package}_isa::*;
  code_t code, scanned;
  kind_t kind;
  unit_t unit;
  logic valid;
  int words, readings;
  {package}_decoder decoder (.code, .kind, .unit, .valid, .length());
  initial begin
    words = $fopen("{package}.words", "r");
    readings = $fopen("{package}.read", "w");
    while ($fscanf(words, "%h", scanned) == 1) begin
      code = scanned;
      #1 $fwrite(readings, "%s %s %0d %0d", kind.name(), unit.name(), decoder.length, valid);
      {fields}
      $fwrite(readings, "\\n");
    end
    $fclose(readings);
  end
endmodule
"""


@pytest.fixture(scope="module")
def packages(make_pack):
    return {name: import_module(f"{make_pack(name, spec)}.isa") for name, spec in SPECS.items()}


def drawn_words(module, rng):
    """Words of each instruction with random fields, some of them with a bit flipped, and noise."""
    bits = 8 * max((each.format.nbytes for each in module.ISA.encodings.values()), default=1)
    words = [rng.getrandbits(bits) for _ in range(WORDS)]
    for encoding in module.ISA.encodings.values():
        own, used = 8 * encoding.format.nbytes, sum(each.mask for each in encoding.fields)
        following = (1 << bits) - (1 << own)
        fillings = [0, -1, *(rng.getrandbits(bits) for _ in range(WORDS))]
        words += [encoding.pattern | e & (used & ~encoding.mask | following) for e in fillings]
        words += [encoding.pattern ^ 1 << bit for bit in range(own)]
    return [word.to_bytes(bits // 8, "little") for word in words]


def bench(package, module):
    """A module that writes a line for each word: what the decoder says, and all formats' fields."""
    fields = [
        f'$fwrite(readings, " %0d", {name}_get_{field}({8 * format.nbytes}\'(code)));'
        for name, format in module.FORMATS.items()
        for field in format.fields
    ]
    return BENCH.format(package=package, fields="\n".join(fields))


@pytest.fixture(scope="module")
def readings(packages):
    """For each pack, its drawn words with what one simulation of all the packs has read in them."""
    words, sources, instances = {}, [], []
    for name, module in packages.items():
        package, words[name] = f"{name}_ops", drawn_words(module, Random(name))
        Path(f"{package}.words").write_text("\n".join(each[::-1].hex() for each in words[name]))
        Path(f"{package}.sv").write_text(bench(package, module))
        sources += [f"{package}/isa.sv", f"{package}.sv"]
        instances.append(f"{package}_bench {package}();")
    end = max(map(len, words.values())) + 1
    Path("top.sv").write_text(
        f"module top; {' '.join(instances)} initial #{end} $finish; endmodule"
    )
    fast = ["-MAKEFLAGS", "OPT_FAST=-O0 OPT_GLOBAL=-O0", "--output-split", "0"]
    subprocess.run(["verilator", "--binary", *fast, "--top", "top", *sources, "top.sv"], check=True)
    subprocess.run(["obj_dir/Vtop"], check=True)
    lines = {name: Path(f"{name}_ops.read").read_text().splitlines() for name in packages}
    return {name: list(zip(words[name], lines[name], strict=True)) for name in packages}


@pytest.mark.parametrize("name", SPECS)
def test_it_passes_the_lint(packages, name):
    command = ["verilator", "--lint-only", "-Wall", f"{name}_ops/isa.sv"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("name", SPECS)
def test_the_decoder_agrees_with_python(packages, readings, name):
    isa, kinds = packages[name].ISA, set()
    units = [*(f"unit_{each.name}" for each in isa.units), "no_unit"]
    for word, line in readings[name]:
        kind, unit, length, valid = line.split()[:4]
        try:
            encoding = next(isa.decode(word)).encoding
        except StreamError as error:
            is_unknown = "no opcode matches" in str(error)
            assert valid == "0" and (kind == "unknown") == is_unknown, word.hex()
            continue
        expected = encoding.instruction.kind, units[isa.unit_number(encoding.instruction)]
        assert (kind.rstrip("_"), unit.rstrip("_")) == expected, word.hex()
        assert (int(length), valid) == (encoding.format.nbytes, "1"), word.hex()
        kinds.add(encoding)
    assert len(kinds) == len(isa.encodings)


@pytest.mark.parametrize("name", SPECS)
def test_each_field_has_the_value_that_python_reads(packages, readings, name):
    fields = [field for each in packages[name].FORMATS.values() for field in each.fields.values()]
    for word, line in readings[name]:
        for field, found in zip(fields, map(int, line.split()[4:]), strict=True):
            if field.type == "float":
                raw = found.to_bytes(field.width // 8, "little")
                (found,) = struct.unpack("<f" if field.width == 32 else "<d", raw)
            expected = field._replace(cases=()).read(int.from_bytes(word, "little"))
            assert repr(found) == repr(expected), (field.name, word.hex())
