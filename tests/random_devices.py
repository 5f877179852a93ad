"""Random `does` formulas, run by both engines and by Python itself: python THIS_FILE [DEVICES]."""

import ast
import sys
import tempfile
from collections import Counter
from importlib import import_module, invalidate_caches
from pathlib import Path
from random import Random

import numpy as np
import yaml

from described_devices import word
from nodegen.cli import main
from nodegen_toolkit import targets

FIELDS = {"a": 6, "b": 6, "c": 3, "m": 3, "n": 5, "flag": 1}
DTYPES = ["int8", "uint8", "int16", "int32", "uint32"]
SIZES = {"near": 512, "host": 512}


class Formulas:
    """Draws text whose values stay far within 64 bits, so that Python's integers agree."""

    def __init__(self, random):
        self.random, self.sums = random, 0

    def index(self, counters, depth):
        parts = [
            self.random.choice(
                ["{0}", "{0}", "{0} * c", "{0} * n", "2 * {0}", "{0} // 2", "{0} % 4", "(9 - {0})"]
            ).format(each)
            for each in counters
            if self.random.random() < 0.7
        ]
        if depth > 0 and self.random.random() < 0.1:
            parts.append(f"{self.load(counters, 0)} % 8")
        return " + ".join(parts or ["c"])

    def load(self, counters, depth):
        memory, dtype = self.random.choice(["near", "near", "host"]), self.random.choice(DTYPES)
        start = self.random.choice(["4 * a", "4 * b", "0", "b" if memory == "host" else "256"])
        return f"{memory}({dtype}, {start})[{self.index(counters, depth)}]"

    def condition(self, counters, depth):
        one = self.random.choice([*counters, "c"])
        forms = ["flag", "not flag", f"{one} < c", f"0 < {one} - c <= m", f"flag and {one} != 1"]
        return self.random.choice([*forms, f"{self.value(counters, depth - 1)} > 3 or {one} == 0"])

    def value(self, counters, depth):
        random = self.random
        if depth <= 0 or random.random() < 0.15:
            return random.choice([self.load(counters, depth)] * 5 + ["imm", "7", *counters[-1:]])
        if random.random() < 0.25:
            self.sums += 1
            name, ends = f"k{self.sums}", random.choice(["n", "m", "16", "c, n", *counters[-1:]])
            inner = [*counters, name]
            product = f"{self.load(inner, 0)} % 300 * {self.load(inner, 0)}"
            element = random.choice(
                [
                    product,
                    product.replace(" % 300", "").replace("32", "8"),
                    self.value(inner, depth - 1),
                ]
            )
            return f"sum({element} for {name} in range({ends}))"
        x, y = self.value(counters, depth - 1), self.value(counters, depth - 1)
        forms = [f"{x} + {y}", f"{x} - {y}", f"{x} * ({y} % 9)", f"{x} ^ {y}", f"-{x}", f"~{x}"]
        forms += [
            f"minimum({x}, {y})",
            f"max({x}, {y})",
            f"{x} >> ({y} & 7)",
            f"{x} << c",
            f"{x} // 3",
        ]
        forms += [f"{x} if {self.condition(counters, depth)} else {each}" for each in (y, 0, 0)]
        return f"({random.choice([*forms, f'[{x}, {y}][flag]'])})"

    def instruction(self):
        loops = self.random.choice(
            [
                {"i": "n"},
                {"i": "m", "j": "n"},
                {"i": "m", "j": ["i", "n"]},
                {"i": ["c", "n if flag else m"]},
            ]
        )
        target = self.load(list(loops), 1)
        return {"for": loops, "does": f"{target} = {self.value(list(loops), 2)}"}


class Refused(Exception):
    pass


class View:
    def __init__(self, data, filled, dtype, start):
        self.data, self.filled, self.dtype, self.start = data, filled, np.dtype(dtype), start

    def span(self, index):
        start = self.start + index * self.dtype.itemsize
        if not 0 <= start <= len(self.data) - self.dtype.itemsize:
            raise Refused
        return slice(start, start + self.dtype.itemsize)

    def __getitem__(self, index):
        if not self.filled[self.span(index)].all():
            raise Refused
        return int(self.data[self.span(index)].view(self.dtype)[0])

    def __setitem__(self, index, value):
        raw = (value % 256**self.dtype.itemsize).to_bytes(self.dtype.itemsize, "little")
        self.data[self.span(index)], self.filled[self.span(index)] = list(raw), True


def in_python(entry, fields, images):
    """The memories after Python has run the loops, or None if they touch what they may not."""
    memories, names = {}, {**fields, **{each: each for each in DTYPES}, "minimum": min}
    for name, size in SIZES.items():
        memories[name] = np.concatenate(
            [images[name], np.zeros(size - len(images[name]), np.uint8)]
        )
        filled = np.arange(size) < len(images[name])
        names[name] = lambda *args, state=(memories[name], filled): View(*state, *args)
    loops = [
        f"for {k} in range({', '.join(np.atleast_1d(ends))}):" for k, ends in entry["for"].items()
    ]
    lines = [" " * depth + line for depth, line in enumerate([*loops, entry["does"]])]
    try:
        exec(compile(Lazy().visit(ast.parse("\n".join(lines))), "formula", "exec"), names)
    except Refused:
        return None
    return memories


class Lazy(ast.NodeTransformer):
    """`[x, y][flag]` reads only the formula that it picks."""

    def visit_Subscript(self, node):
        self.generic_visit(node)
        if not isinstance(node.value, ast.List):
            return node
        return ast.copy_location(ast.IfExp(node.slice, *reversed(node.value.elts)), node)


def check_device(seed, folder, count=12, runs=12):
    """Checks `count` random instructions, and counts the runs that end well and those refused."""
    random, outcomes = Random(seed), Counter()
    entries = {f"I{number}": Formulas(random).instruction() for number in range(count)}
    pack = {"op": 7, **FIELDS, "imm": {"width": 6, "type": "signed"}}
    spec = {
        "device": "drawn",
        "memories": {"near": {"bytes": SIZES["near"], "alignment": 1}},
        "formats": {"word": {"bits": 40, "pack": pack}},
        "instr_bases": {"any": {"format": "word", "require": "a + b + c >= 0"}},
        "instrs": {
            name: {"base": "any", "fixed": {"op": number}, **entry}
            for number, (name, entry) in enumerate(entries.items())
        },
    }
    (folder / "drawn.yaml").write_text(yaml.safe_dump(spec, sort_keys=False))
    assert main(["generate", str(folder / "drawn.yaml"), "--out", f"{folder}/drawn_{seed}"]) == 0
    invalidate_caches()
    isa, data = import_module(f"drawn_{seed}.isa").ISA, np.random.default_rng(seed)
    for name, entry in [*entries.items()] * runs:
        fields = {
            field: random.getrandbits(random.randint(width // 2 + 1, width))
            for field, width in FIELDS.items()
        }
        fields["imm"] = random.randint(-32, 31)
        sizes = {"host": SIZES["host"], "near": random.choice([SIZES["near"], SIZES["near"], 200])}
        images = {memory: data.integers(0, 256, size, np.uint8) for memory, size in sizes.items()}
        expected = in_python(entry, fields, images)
        for engine in ("c", "numpy"):
            simulator, case = targets.Simulator(isa, images, engine=engine), (engine, entry, fields)
            try:
                simulator.run(word(isa, name, **fields))
            except targets.StreamError as error:
                assert expected is None, (error, *case)
            else:
                assert expected is not None, case
                assert all(np.array_equal(simulator.memories[e], expected[e]) for e in SIZES), case
        outcomes["refused" if expected is None else "ran"] += 1
    return outcomes


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        sys.path.insert(0, name)
        for seed in range(1, 1 + int(sys.argv[1] if sys.argv[1:] else 20)):
            print(seed, dict(check_device(seed, Path(name))), flush=True)
