"""Turns the nests that a formula states into those that a target runs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nodegen_runtime.elements.bounds import Prover, with_checks
from nodegen_runtime.elements.hoisting import Hoister, IsCostly
from nodegen_runtime.elements.sums import narrowed
from nodegen_runtime.formulas.terms import FLOAT64, Nest, Term, Terms
from nodegen_runtime.sizes.size import example_of
from nodegen_runtime.tensor import Array, TensorType, working_dtype


class Loops(NamedTuple):
    """The loops of one instruction. Tensors are known by their positions in `types`."""

    types: tuple[TensorType, ...]
    """The types of the operands, and then those of the tables and the scratch tensors."""
    tables: dict[int, Array]
    """The elements of each tensor that holds a list of numbers, by its position."""
    nests: tuple[Nest, ...]
    """The nests to run, in order. A scratch tensor that a nest adds to starts as zeros."""


def planned(
    terms: Terms,
    stated: Sequence[Nest],
    outputs: Sequence[int],
    overwriting: Sequence[int],
    is_costly: IsCostly | None,
) -> Loops:
    """The loops to run for the `stated` nests, with checks added and repeated work moved out.

    An output that no nest stores to is a gradient, which is added up in float64. The outputs that
    are `overwriting` something that the formula reads go to scratch tensors, and are copied last.
    """
    limit = 2 * max(example_of(type.size) for type in terms.types)
    nests = [nest for nest in stated if not nest.adds]
    for output in [each for each in outputs if each not in {nest.tensor for nest in nests}]:
        (dtype, shape), axes = terms.types[output], terms.axes(output)
        value = terms.constant(0, dtype)
        if additions := [nest for nest in stated if nest.tensor == output]:
            total = terms.tensor(terms.names[output], TensorType(FLOAT64, shape))
            nests += [_with_sums(terms, nest._replace(tensor=total)) for nest in additions]
            value = terms.cast(terms.load(total, axes), dtype)
        nests.append(Nest(output, axes, axes, value))
    for output in overwriting:
        staged, axes = terms.tensor(terms.names[output], terms.types[output]), terms.axes(output)
        nests = [nest._replace(tensor=staged) if nest.tensor == output else nest for nest in nests]
        nests.append(Nest(output, axes, axes, terms.load(staged, axes)))
    hoister = Hoister(terms, limit, is_costly)
    for nest in nests:
        hoister.add(with_checks(terms, nest))
    return Loops(tuple(terms.types), terms.tables, tuple(hoister.nests))


def _with_sums(terms: Terms, nest: Nest) -> Nest:
    value = terms.cast(nest.value, np.result_type(np.float32, working_dtype(nest.value.dtype)))
    needed = frozenset[Term]().union(*(index.counters for index in nest.indices))
    checked = Prover(terms).checked_place(nest.tensor, nest.indices)
    is_safe = not any(index.has("check") for index in checked)
    steps, value = narrowed(terms, nest.steps, needed, value, is_safe=is_safe)
    return nest._replace(steps=steps, value=terms.cast(value, FLOAT64))
