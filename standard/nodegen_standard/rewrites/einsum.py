"""The type rule and the lowering of Einsum."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from nodegen_runtime.graph.node import Value
from nodegen_runtime.graph.signature import require
from nodegen_runtime.tensor import Shape, TensorType

if TYPE_CHECKING:
    import nodegen_ops as ops


_TERM = r"[A-Za-z]*(?:\.\.\.[A-Za-z]*)?"


Labels = list[str]


def _labels(term: str, spare: int) -> Labels:
    """A label per axis. Those under an ellipsis are numbered from the back, as they broadcast."""
    before, dots, after = term.partition("...")
    return [*before, *(map(str, range(spare, 0, -1)) if dots else ()), *after]


def _parse(equation: str, shapes: Sequence[Shape]) -> tuple[list[Labels], Labels, dict[str, int]]:
    """The labels of each operand, those of the result, and each label's size."""
    equation = equation.replace(" ", "")
    is_valid = re.fullmatch(f"{_TERM}(?:,{_TERM})*(?:->{_TERM})?", equation)
    require(is_valid is not None, "an equation such as 'ij,jk->ik'")
    left, arrow, right = equation.partition("->")
    require(left.count(",") + 1 == len(shapes), "a term for each operand")
    terms: list[Labels] = []
    sizes: dict[str, int] = {}
    for term, shape in zip(left.split(","), shapes, strict=True):
        terms.append(_labels(term, len(shape) - len(term.replace("...", ""))))
        require(len(terms[-1]) == len(shape), f"{term!r} to label {len(shape)} axes")
        for label, size in zip(terms[-1], shape, strict=True):
            known = sizes.get(label, 1)
            agrees = size == shape[terms[-1].index(label)] and (size == known or 1 in (size, known))
            require(agrees, f"one size for {label if label.isalpha() else '...'!r}")
            sizes[label] = size if known == 1 else known
    if not arrow:
        once = [label for label, n in Counter(left).items() if n == 1 and label.isalpha()]
        right = "..." + "".join(sorted(once))
    result = _labels(right, sum(map(str.isdigit, sizes)))
    require(len(sizes.keys() & result) == len(result), "distinct result labels from the operands")
    return terms, result, sizes


def einsum_type(tensors: Sequence[TensorType], *, equation: str) -> TensorType:
    _, result, sizes = _parse(equation, [each.shape for each in tensors])
    return TensorType(tensors[0].dtype, [sizes[label] for label in result])


def lower_einsum(g: ops.GraphBuilder, node: ops.EinsumNode) -> Value:
    terms, result, sizes = _parse(node.equation, [each.shape for each in node.tensors])

    def arranged(value: Value, labels: Labels, *groups: Labels) -> Value:
        """The value with one axis for each group of labels."""
        perm = [labels.index(label) for group in groups for label in group]
        moved = value if perm == sorted(perm) else g.transpose(value, perm)
        return g.reshape(moved, [math.prod(sizes[label] for label in group) for group in groups])

    def prepared(index: int, needed: set[str]) -> tuple[Value, Labels]:
        """An operand with distinct labels, summed over those that nothing else needs."""
        value, labels = node.tensors[index], terms[index]
        if value.shape != (shape := tuple(sizes[label] for label in labels)):
            value = g.broadcast(value, shape)
        for label in [label for label, count in Counter(labels).items() if count > 1]:
            value, labels = _diagonal(g, value, labels, label)
        if axes := [axis for axis, label in enumerate(labels) if label not in needed]:
            value = g.sum(value, axes)
        return value, [label for label in labels if label in needed]

    total, labels = prepared(0, set(result).union(*terms[1:]))
    for index in range(1, len(terms)):
        later = set(result).union(*terms[index + 1 :])
        other, others = prepared(index, later.union(labels))
        batch = [label for label in labels if label in others and label in later]
        inner = [label for label in labels if label in others and label not in later]
        rows = [label for label in labels if label not in others]
        columns = [label for label in others if label not in labels]
        lhs = arranged(total, labels, batch, rows, inner)
        rhs = arranged(other, others, batch, inner, columns)
        labels = batch + rows + columns
        product = g.matmul(lhs, rhs) if inner else g.mul(lhs, rhs)
        total = g.reshape(product, [sizes[label] for label in labels])
    return arranged(total, labels, *([label] for label in result))


def _diagonal(
    g: ops.GraphBuilder, value: Value, labels: Labels, label: str
) -> tuple[Value, Labels]:
    """Replace the axes that share a label by their diagonal, as the last axis."""
    same = [axis for axis, each in enumerate(labels) if each == label]
    rest = [axis for axis, each in enumerate(labels) if each != label]
    size = value.shape[same[0]]
    moved = g.transpose(value, rest + same)
    merged = g.reshape(moved, [*moved.shape[: len(rest)], size ** len(same)])
    picks = g.mul(g.arange(size), sum(size**power for power in range(len(same))))
    return g.gather(merged, picks, -1), [*(labels[i] for i in rest), label]
