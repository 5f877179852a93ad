"""Finds out what a device multiplies, and how many multiply-adds it can do in a cycle."""

import math
from functools import cache
from itertools import permutations

import numpy as np

from nodegen_runtime.formulas.terms import INDEX, Term
from nodegen_runtime.tensor import DType
from nodegen_toolkit.targets.compiler.analysis.machine import Machine
from nodegen_toolkit.targets.compiler.analysis.variants import Variant
from nodegen_toolkit.targets.compiler.formulas.algebra import is_integer
from nodegen_toolkit.targets.compiler.formulas.polynomials import Equation, Polynomial
from nodegen_toolkit.targets.compiler.selection.completing import completed

_LONGEST = 1024


@cache
def multipliers(variant: Variant) -> int:
    """The turns in a cycle when a variant's loops are long, or 0 if it does not multiply."""
    if not any(each.kind == "mul" for each in (variant.reduction or variant.value).walk()):
        return 0
    variant = variant.keeping or variant
    turns = [
        each.limit if each.extent.number else 1 << min(each.limit, _LONGEST).bit_length() - 1
        for each in variant.loops
    ]
    equations: list[Equation] = [
        (loop.extent - loop.per * Polynomial.of(count), 0)
        for loop, count in zip(variant.loops, turns, strict=True)
    ]
    equations += [(variant.table.rows, 1)] if variant.table else []
    values = completed(variant, dict(variant.pinned), equations, range(len(variant.guards)), turns)
    if values is None:
        return 0
    return round(math.prod(turns) / max(variant.cycles.value(variant.defaults | values), 1))


def multiplies(machine: Machine, first: DType, second: DType) -> bool:
    """Whether an instruction multiplies two operands that can hold integers of these types."""

    def holds(variant: Variant, factor: Term, dtype: DType) -> bool:
        own = [variant.accesses[n].dtype for e, n in variant.loads.items() if e in factor.walk()]
        return len(own) == 1 and is_integer(own[0]) and np.can_cast(dtype, own[0])

    return any(
        holds(variant, left, first) and holds(variant, right, second)
        for variant in machine.variants
        for product in variant.value.walk()
        if product.kind == "mul" and product.dtype == INDEX
        for left, right in permutations(product.arguments)
    )


@cache
def array_side(machine: Machine) -> tuple[int, int]:
    """How many terms the strongest product adds up at a time, and the block that it fixes for them.

    Where the instruction fixes no block, its multipliers are taken to form a square.
    """
    best = max((e for e in machine.variants if e.reduction), key=multipliers, default=None)
    if best is None or not multipliers(best):
        return 1, 1
    block = math.prod(each.block for each in best.loops if each.is_reduced)
    return block if block > 1 else 2 ** round(math.log2(multipliers(best)) / 2), block
