"""How long generating and importing take."""

import itertools
import os
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from timing import fastest, report

ROOT = Path(__file__).parents[1]


def _python(*args: str | Path, cwd: Path = ROOT, cache: Path | None = None) -> None:
    env = os.environ | ({"XDG_CACHE_HOME": str(cache)} if cache else {})
    # The peers are installed with their bytecode, so a checkout may keep its own.
    env.pop("PYTHONDONTWRITEBYTECODE", None)
    subprocess.run([sys.executable, *args], cwd=cwd, env=env, check=True, stdout=subprocess.DEVNULL)


def _after_an_edit(folder: Path) -> None:
    shutil.copytree(ROOT / "specs", folder / "specs")
    shutil.copy(ROOT / "pyproject.toml", folder)
    spec = folder / "specs" / "activation.yaml"
    original, edits = spec.read_text(), itertools.count(2)

    def edit_and_generate() -> None:
        spec.write_text(original.replace("default: 0.01", f"default: 0.0{next(edits)}"))
        _python("-m", "nodegen", "generate", cwd=folder, cache=folder)

    edit_and_generate()
    ours, imports = fastest(
        edit_and_generate, partial(_python, "-c", "import black, jinja2, yaml"), repeats=7
    )
    report(
        "generate after an edit / (1.5 x its imports + 0.5 s)", ours, 1.5 * imports + 0.5, "s", 1
    )


def _generate_pack(folder: Path, count: int) -> None:
    pack = Path(tempfile.mkdtemp(dir=folder))
    ops = "".join(
        f"  Op{i}:\n    base: unary\n    compute: tanh(input) * {i}\n"
        f"    gradient: {{input: grad * {i} * (1 - tanh(input) ** 2)}}\n"
        for i in range(count)
    )
    (pack / "ops.yaml").write_text(f"nodes:\n{ops}")
    _python("-m", "nodegen", "generate", "ops.yaml", "--out", "big_ops", cwd=pack, cache=pack)


def main() -> None:
    ours, peer = fastest(
        *(partial(_python, "-c", f"import {name}") for name in ("nodegen_ops", "numpy")),
        repeats=100,
    )
    report("import nodegen_ops / import numpy", ours, peer, "s", 1.5)
    with tempfile.TemporaryDirectory() as name:
        _after_an_edit(Path(name))
        packs = (partial(_generate_pack, Path(name), count) for count in (2000, 200))
        large, small = fastest(*packs, repeats=1)
        report("generate 2,000 ops / 200 ops, nothing cached", large, small, "s", 12)
