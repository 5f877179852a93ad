"""The random graphs of the other checks, as bundles of each form.

`python tests/random_bundles.py COUNT [FORM...]` checks so many seeds on those of FORMS, or all.
They need Clang, a GCC for aarch64 and QEMU.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

import nodegen_runtime as rt
import random_kernels
import varying_graphs
import wide_graphs
from built_bundles import Built
from c_cases import Cases

SANITIZED = "-fsanitize=address,undefined -fno-sanitize=float-cast-overflow -fno-sanitize-recover"
FORMS = {
    "gcc": {"compiler": "gcc"},
    "clang": {"compiler": "clang", "threads": 1},
    "sanitized": {"compiler": "gcc", "threads": 3, "flags": SANITIZED},
    "aarch64": {"compiler": "aarch64-linux-gnu-gcc -static", "emulator": "qemu-aarch64"},
    "plain": {"compiler": "gcc", "plain": True},
    "plain-clang": {"compiler": "clang", "plain": True},
}


def check_kernels(seed, folder, form):
    cases = Cases(seed)
    random_kernels.FAMILIES[seed % len(random_kernels.FAMILIES)](cases)
    cases.compare(Built(cases.g.function, folder, **form).run(cases.feeds))


@np.errstate(all="ignore")
def check_wide_graph(seed, folder, form):
    function, feeds, reference, expected = wide_graphs.wide_graph(seed, "c")
    try:
        built = Built(function, folder, **form)
    except rt.CompileError as error:
        assert "no C form" in str(error) or "needs a bound" in str(error)
        print("  refused:", " ".join(str(error).split())[:200])
    else:
        wide_graphs.require_close(built.run(feeds), reference, feeds, expected, "bundle")


def check_varying_graph(seed, folder, form):
    function = varying_graphs.random_graph(seed, varying_graphs.DIMS)
    built = Built(function, folder, bounds={"n": (1, 12), "m": (1, 12)}, **form)
    numbers = np.random.default_rng(seed)
    for n, m in [(12, 12), (1, 1), (1, 6), (2, 1), *numbers.integers(2, 12, (3, 2)).tolist()]:
        varying_graphs.compare(built, seed, {"n": n, "m": m}, numbers)


if __name__ == "__main__":
    count, failures = int(sys.argv[1]), 0
    for name in sys.argv[2:] or FORMS:
        first = list(FORMS).index(name) * count
        for seed in range(first, first + count):
            for check in (check_kernels, check_wide_graph, check_varying_graph):
                with tempfile.TemporaryDirectory() as folder:
                    try:
                        check(seed, Path(folder), FORMS[name])
                    except (AssertionError, rt.NodegenError) as error:
                        failures += 1
                        print(name, seed, check.__name__, error, flush=True)
    raise SystemExit(failures > 0)
