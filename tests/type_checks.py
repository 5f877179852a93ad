"""Runs strict mypy on generated code."""

import os
import subprocess
import sys
from pathlib import Path

from filelock import FileLock

ROOT = Path(__file__).parents[1]
CACHE = ROOT / ".mypy_cache" / "tests"


def strict_mypy(target, *folders, cwd=None):
    """Runs take turns with one cache, since NumPy and the runtime are most of the work."""
    paths = [*folders, ROOT / "generated", ROOT / "runtime", ROOT / "toolkit"]
    CACHE.mkdir(parents=True, exist_ok=True)
    with FileLock(CACHE / "lock"):
        return subprocess.run(
            [sys.executable, "-m", "mypy", "--strict", "--cache-dir", CACHE, target],
            cwd=cwd,
            env=os.environ | {"MYPYPATH": os.pathsep.join(map(str, paths))},
            capture_output=True,
            text=True,
        )
