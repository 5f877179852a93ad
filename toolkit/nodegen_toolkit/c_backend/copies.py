"""Plans the kernels that only move elements."""

import math
import operator
from typing import Any

from nodegen_c_reference.fused import Strided
from nodegen_ops import (
    ExtractTensorInst,
    InsertTensorInst,
    TransposeInst,
)
from nodegen_runtime import Buffer, Instruction
from nodegen_runtime.opdef import DType
from nodegen_runtime.tooling import same
from nodegen_toolkit.c_backend.plans import (
    Kernel,
    Target,
    dense_strides,
    parts,
    takes_varying_sizes,
)


@takes_varying_sizes
def transpose(inst: TransposeInst, target: Target) -> Kernel | None:
    strides = dense_strides(inst.src.shape)
    source = Strided(0, inst.dest.shape, tuple(strides[axis] for axis in inst.perm))
    return _copy(_whole(inst.dest), source, inst.dest.dtype, target)


@takes_varying_sizes
def extract(inst: ExtractTensorInst, target: Target) -> Kernel | None:
    return _copy(_whole(inst.dest), _box(inst, inst.src, inst.dest), inst.dest.dtype, target)


@takes_varying_sizes
def insert(inst: InsertTensorInst, target: Target) -> Kernel | None:
    to, source = _box(inst, inst.dest, inst.src), _whole(inst.src)
    if inst.count > 1:
        shape, apart = (inst.count, *to.shape), to.shape[inst.axis] * to.strides[inst.axis]
        to = Strided(to.start, shape, (apart, *to.strides))
        source = Strided(0, shape, (0, *source.strides))
    return _copy(to, source, inst.dest.dtype, target)


def copy(inst: Instruction, target: Target) -> Kernel | None:
    dest, src = inst.operands
    return _copy(_whole(dest), _whole(src), dest.dtype, target)


def _whole(buffer: Buffer) -> Strided:
    return Strided(0, buffer.shape, dense_strides(buffer.shape))


def _box(inst: ExtractTensorInst | InsertTensorInst, big: Buffer, small: Buffer) -> Strided:
    strides = dense_strides(big.shape)
    moves = tuple(map(operator.mul, strides, inst.steps or [1] * big.ndim))
    return Strided(sum(map(operator.mul, strides, inst.starts)), small.shape, moves)


def _copy(to: Strided, source: Strided, dtype: DType, target: Target) -> Kernel | None:
    """Copy runs of bytes, or transpose matrices of floats, between two views of one shape."""
    axes: list[tuple[int, int, int]] = []
    for size, to_stride, from_stride in zip(to.shape, to.strides, source.strides, strict=True):
        if axes and same(axes[-1][1:], (size * to_stride, size * from_stride)):
            axes[-1] = (axes[-1][0] * size, to_stride, from_stride)
        elif not same(size, 1):
            axes.append((size, to_stride, from_stride))
    variables: dict[str, Any] = {"item": dtype.itemsize, "to": to.start, "source": source.start}
    across = next((axis for axis in axes[:-1] if same(axis[2], 1)), None)
    is_transpose = across is not None and same(axes[-1][1], 1) and dtype.itemsize == 4
    if across is not None and is_transpose:
        rows, _, from_stride = axes.pop()
        axes = [axis for axis in axes if axis is not across]
        variables |= {"columns": across[0], "to_stride": across[1], "from_stride": from_stride}
    else:
        rows = 1
        variables["run"] = axes.pop()[0] if axes and same(axes[-1][1:], (1, 1)) else 1
    count = math.prod(size for size, _, _ in axes)
    variables |= {
        "is_transpose": is_transpose,
        "rows": rows,
        "count": count,
        "targets": tuple((size, stride) for size, stride, _ in axes),
        "sources": tuple((size, stride) for size, _, stride in axes),
        "tasks": target.tasks(count * parts(rows, target.lanes), math.prod(to.shape)),
    }
    return Kernel("copy", variables)
