"""What this machine can do at best: multiplications of each type, and bytes from memory."""

import ctypes
import math
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np

import nodegen_runtime as rt
from peers import CORES

TYPES = {"float32": "float32", "bfloat16": "bfloat16", "uint8": "int8"}
"""The type of a product, by that of its left side."""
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


@cache
def products_per_second(dtype: str) -> float:
    """A type that the processor has no instruction for counts as float32."""
    loop = getattr(_library(), dtype, _library().float32)
    loop.restype = ctypes.c_double
    return _best_rate(lambda _: loop(ctypes.c_long(_ROUNDS)))


@cache
def bytes_per_second() -> float:
    read = _library().read_all
    read.restype = ctypes.c_double
    memory = np.ones((CORES + 1) * _BYTES_FOR_EACH_CORE, np.uint8)
    first = memory.ctypes.data + -memory.ctypes.data % 64
    size = ctypes.c_long(_BYTES_FOR_EACH_CORE)
    return _best_rate(lambda core: read(ctypes.c_void_p(first + core * size.value), size))


def report_machine() -> None:
    for name in TYPES.values():
        print(f"Peak in {name}: {products_per_second(name) / 1e9:.0f} G multiply-adds a second")
    print(f"Reading memory: {bytes_per_second() / 1e9:.1f} GB a second", flush=True)


def _multiplications(inst: rt.Instruction) -> int:
    """As the op defines them, though Winograd's method needs fewer."""
    if inst.kind == "CAttention":
        views = (inst.query_view, inst.key_view)
        depth, keys = (view[len(view) // 2] for view in views)
        return math.prod(inst.result.shape[:-1]) * keys * (depth + inst.result.shape[-1])
    if inst.kind == "CMatMul":
        return inst.result.size * inst.lhs.shape[-2 if inst.transpose_lhs else -1]
    if inst.kind == "CConvolution":
        return inst.result.size * math.prod(inst.filter.shape[1:])
    if inst.kind == "CFilterGradient":
        return inst.grad.size * math.prod(inst.result.shape[:-1]) // inst.shares
    return 0


def _weight_bytes(inst: rt.Instruction) -> float:
    """Those of a product's right side, in the type that it is multiplied or stored in."""
    if inst.kind not in ("CMatMul", "CConvolution"):
        return 0
    left, right = inst.operands[1:3]
    if inst.members.get("block_size"):
        return right.size * (1 if "8" in right.dtype.name else 0.5) + inst.scale.nbytes
    return right.size * min(left.dtype.itemsize, right.dtype.itemsize)


def report_share(program: rt.Program, milliseconds: float) -> None:
    """How much of a run's time its products would take at the peak, and its weights from memory."""
    multiplying = reading = 0.0
    for inst in program.ir.body:
        if count := _multiplications(inst):
            is_rounded = inst.members.get("may_round")
            name = "bfloat16" if is_rounded else TYPES[inst.operands[1].dtype.name]
            multiplying += count / products_per_second(name)
            reading += _weight_bytes(inst) / bytes_per_second()
    peak, bandwidth = (each * 1e3 / milliseconds for each in (multiplying, reading))
    print(f"    at best {milliseconds:.2f} ms: {peak:.0%} of peak, {bandwidth:.0%} of bandwidth")
