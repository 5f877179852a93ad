"""The pairs of element types that products multiply, and how their right sides are packed."""

from typing import NamedTuple

from nodegen_c_reference.fused import LEVEL_BITS
from nodegen_runtime.tensor import DType
from nodegen_toolkit.c_backend.planners.plans import parts


class Factors(NamedTuple):
    """One kind of product, such as uint8 by int8. In C it is a `struct factors`.

    That is built from a `header` of `library/factors` and one `macro`. A step of a tile adds
    `group` terms. Each column takes `step_bytes` for a step, and `header_bytes` at the start of a
    run.
    """

    name: str
    header: str
    macro: str = ""
    group: int = 1
    step_bytes: int = 4
    header_bytes: int = 0


FLOATS = Factors("floats", "float32")
BFLOAT16_PAIRS = Factors("bfloat16_pairs", "bfloat16", group=2)
WIDENED_PAIRS = Factors("widened_pairs", "bfloat16", "IN_FLOAT32", group=2)
"""Reads the same panels, and keeps subnormal numbers, which the processor's products drop."""
BYTE_FOURS = Factors("byte_fours", "bytes", group=4)
HALF_WEIGHTS = {
    name: Factors(f"{name}_weights", "halves", f"FROM_HALVES widen_{name}", step_bytes=2)
    for name in ("float16", "bfloat16")
}
LEVELS = {
    bits: Factors(f"levels_of_{bits}_bits", "levels", f"LEVEL_BITS {bits}", 32 // bits, 4, 5)
    for bits in (4, 8)
}
ALL_FACTORS = (
    FLOATS,
    BFLOAT16_PAIRS,
    WIDENED_PAIRS,
    BYTE_FOURS,
    *HALF_WEIGHTS.values(),
    *LEVELS.values(),
)


def factors_for(left: DType, right: DType) -> Factors | None:
    if left.name == "float32" and right.name in LEVEL_BITS:
        return LEVELS[max(LEVEL_BITS[right.name], 4)]
    if left.name == "float32":
        return FLOATS if right.name == "float32" else HALF_WEIGHTS[right.name]
    return {"bfloat16": BFLOAT16_PAIRS, "uint8": BYTE_FOURS}.get(left.name)


class Matrices(NamedTuple):
    """The right sides of some products, each of k x n elements.

    `abreast` of them lie side by side in memory, and then the next such group follows.
    """

    matrices: int
    k: int
    n: int
    k_stride: int
    n_stride: int
    abreast: int = 1


class Packing(NamedTuple):
    """The fields of a `struct packing`, which library.h explains."""

    matrices: int
    k: int
    n: int
    k_stride: int
    n_stride: int
    abreast: int
    width: int
    run: int
    panel_bytes: int
    bits: int = 32
    is_signed: int = 0
    block: int = 0

    @property
    def nbytes(self) -> int:
        return self.matrices * parts(self.n, self.width) * self.panel_bytes


def float_packing(source: Matrices, width: int) -> Packing:
    return Packing(*source, width, source.k, 4 * source.k * width)


def packing(
    factors: Factors, source: Matrices, dtype: DType, width: int, runs: int, run: int
) -> Packing:
    """The layout in panels of `width` columns, for sums of `runs` runs of `run` terms."""
    run_bytes = factors.header_bytes + parts(run, factors.group) * factors.step_bytes
    bits = LEVEL_BITS.get(dtype.name, 8 * dtype.itemsize)
    is_signed = int(dtype.name.startswith("int"))
    return Packing(*source, width, run, runs * run_bytes * width, bits, is_signed)
