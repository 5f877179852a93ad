"""What this machine can do at best: multiplications of each type, and bytes from memory."""

import ctypes
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np

from peers import CORES

TYPES = ("float32", "bfloat16", "int8")
_ROUNDS, _TRIES = 1_000_000, 30
_BYTES_FOR_EACH_CORE = 1 << 28


@cache
def _library() -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        source, built = Path(__file__).with_suffix(".c"), Path(folder) / "limits.so"
        flags = ["-O2", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC"]
        subprocess.run(["cc", *flags, source, "-o", built], check=True)
        return ctypes.CDLL(str(built))


def _best_rate(work: Callable[[int], float]) -> float:
    """How much all cores do in a second, while each keeps calling `work` with its number."""

    def rates(core: int) -> list[float]:
        found = []
        for _ in range(_TRIES):
            start = time.perf_counter()
            found.append(work(core) / (time.perf_counter() - start))
        return found

    with ThreadPoolExecutor(CORES) as pool:
        return max(map(sum, zip(*pool.map(rates, range(CORES)), strict=True)))


def products_per_second(dtype: str) -> float:
    """A type that the processor has no instruction for counts as float32."""
    loop = getattr(_library(), dtype, _library().float32)
    loop.restype = ctypes.c_double
    return _best_rate(lambda _: loop(ctypes.c_long(_ROUNDS)))


def bytes_per_second() -> float:
    read = _library().read_all
    read.restype = ctypes.c_double
    memory = np.ones((CORES + 1) * _BYTES_FOR_EACH_CORE, np.uint8)
    first = memory.ctypes.data + -memory.ctypes.data % 64
    size = ctypes.c_long(_BYTES_FOR_EACH_CORE)
    return _best_rate(lambda core: read(ctypes.c_void_p(first + core * size.value), size))
