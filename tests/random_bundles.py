"""The random graphs of the other checks, as bundles of each form.

`python tests/random_bundles.py COUNT [FORM...]` checks so many seeds on those of FORMS, or all.
They need Clang, a GCC for aarch64 and QEMU.
"""

import importlib
import re
import sys
import tempfile
from pathlib import Path
from random import Random

import numpy as np

import nodegen_runtime as rt
import random_kernels
import varying_graphs
import wide_graphs
from built_bundles import Built
from c_cases import Cases
from helpers import new_builder
from nodegen.cli import main

SANITIZED = "-fsanitize=address,undefined -fno-sanitize=float-cast-overflow -fno-sanitize-recover"
FORMS = {
    "gcc": {"compiler": "gcc"},
    "clang": {"compiler": "clang", "threads": 1},
    "sanitized": {"compiler": "gcc", "threads": 3, "flags": SANITIZED},
    "aarch64": {"compiler": "aarch64-linux-gnu-gcc -static", "emulator": "qemu-aarch64"},
    "plain": {"compiler": "gcc", "plain": True},
    "plain-clang": {"compiler": "clang", "plain": True},
    "unoptimized": {"compiler": "gcc", "flags": "-O0"},
    "whole-program": {"compiler": "gcc", "flags": "-O3 -flto"},
}
GUARDED = """
nodes:
  Guarded:
    types: {T: float}
    inputs: {input: "T[n, m]"}
    results: {result: "T[n, m]"}
    members: {form: int, number: int, refuses: bool}
    let:
      size: "[n, m, n + m, n * m, n - m, n % 97, n // 3 + m, max(n, 2 * m)][form // 2]"
      is_met: size >= number if form % 2 else size == number
    require: [not (refuses and is_met)]
    lower: input * 2 if is_met else input + 1
"""


def check_kernels(seed, folder, form):
    cases = Cases(seed)
    random_kernels.ALL_FAMILIES[seed % len(random_kernels.ALL_FAMILIES)](cases)
    cases.compare(Built(cases.g.function, folder, **form).run(cases.feeds))


@np.errstate(all="ignore")
def check_wide_graph(seed, folder, form):
    function, feeds, reference, expected = wide_graphs.wide_graph(seed, "c")
    try:
        built = Built(function, folder, **form)
    except rt.CompileError as error:
        assert re.search("no C form|needs a bound|has the empty input", str(error)), error
        print("  refused:", " ".join(str(error).split())[:200])
    else:
        wide_graphs.require_close(built.run(feeds), reference, feeds, expected, "bundle")


def check_varying_graph(seed, folder, form):
    function = varying_graphs.random_graph(seed, varying_graphs.DIMS)
    built = Built(function, folder, bounds={"n": (seed % 2, 16), "m": (seed % 2, 24)}, **form)
    numbers = np.random.default_rng(seed)
    for n, m in [(12, 12), (1, 1), (1, 6), (2, 1), *numbers.integers(2, 12, (3, 2)).tolist()]:
        varying_graphs.compare(built, seed, {"n": n, "m": m}, numbers)


def check_guards(seed, folder, form):
    """Each op treats a few sizes apart. There and nearby, a bundle does as a program does."""
    random, g = Random(seed), new_builder(importlib.import_module("guarded_ops").GraphBuilder)
    dims = rt.Dim("n", 8000, min=1, example=50), rt.Dim("m", 300, min=1, example=20)
    value, points = g.placeholder("x", "float32", dims), [(1, 1), (8000, 300)]
    for _ in range(2):
        n, m, kind = random.randint(60, 7999), random.randint(30, 299), random.randrange(16)
        number = [n, m, n + m, n * m, n - m, n % 97, n // 3 + m, max(n, 2 * m)][kind // 2]
        value = g.guarded(value, kind, number, kind % 2 == 0 and random.random() < 0.4)
        points += [(n, m), (n - 1, m), (n + 1, m), (n, m - 1), (n, 1), (1, m)]
    g.save("y", value)
    built, program = Built(g.function, folder, **form), rt.compile(g.function, optimize=False)
    for point in points:
        outcomes = []
        for each in (built, program):
            try:
                outcomes.append(np.unique(each.run({"x": np.full(point, 3, "f")})["y"]).tolist())
            except rt.RunError:
                outcomes.append("refused")
        assert outcomes[0] == outcomes[1], f"{point}: {outcomes}"


CHECKS = (check_kernels, check_wide_graph, check_varying_graph, check_guards)

if __name__ == "__main__":
    count, failures = int(sys.argv[1]), 0
    packs = tempfile.TemporaryDirectory()
    Path(packs.name, "ops.yaml").write_text(GUARDED)
    assert not main(["generate", f"{packs.name}/ops.yaml", "--out", f"{packs.name}/guarded_ops"])
    sys.path.append(packs.name)
    for name in sys.argv[2:] or FORMS:
        first = list(FORMS).index(name) * count
        for seed in range(first, first + count):
            for check in CHECKS:
                with tempfile.TemporaryDirectory() as folder:
                    try:
                        check(seed, Path(folder), FORMS[name])
                    except (AssertionError, rt.NodegenError) as error:
                        failures += 1
                        print(name, seed, check.__name__, error, flush=True)
    raise SystemExit(failures > 0)
