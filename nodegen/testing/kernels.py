"""Holds each instruction of a running program to its operand kinds and its in-place claims."""

from collections.abc import Mapping, Sequence

import numpy as np

import nodegen_runtime as rt
from nodegen.model import NodeDef
from nodegen.testing.compare import differing, element, tolerance
from nodegen.testing.data import type_of
from nodegen.testing.findings import Fault, describe
from nodegen_runtime.execution.frame import aligned_zeros
from nodegen_runtime.ir.memory import CopyInst
from nodegen_runtime.tensor import Array


class KernelAudit(rt.Hook):
    """Before an instruction runs, tries its kernel on copies of the operands.

    Where results are unspecified, only the inputs are watched. Kernels that come from a
    formula are tried with their own op alone.
    """

    def __init__(self, executor: rt.Executor, op: NodeDef) -> None:
        self._executor, self._op = executor, op

    def before(self, inst: rt.Instruction, memory: Mapping[rt.Buffer, Array]) -> bool:
        if type(inst) is CopyInst or (inst.formula and inst.kind != self._op.name):
            return False
        if inst._function_fields or inst._new_dim_fields:
            # Only a program can give its kernel the functions, and results of open size.
            return False
        given = [memory[buffer] for buffer in inst.operands]
        try:
            plain = _copies(inst, given, 0)
            self._executor.bind(inst, plain)()
        except Exception:
            # The real run is about to fail in the same way, and says so better.
            return False
        names, kinds = inst.operand_names, [spec.kind for spec in inst.operand_specs]
        for name, kind, before, after in zip(names, kinds, given, plain, strict=True):
            if kind == "in" and before.tobytes() != after.tobytes():
                raise Fault(f"the kernel of {inst.kind} changes its input {name!r}")
        if not self._op.unique:
            self._check_written(inst, given, plain)
            self._check_in_place(inst, given, plain)
            self._check_dropped(inst, given, plain)
        return False

    def _check_written(self, inst: rt.Instruction, given: list[Array], plain: list[Array]) -> None:
        how = "when its outputs and scratch start with other contents"
        for name, found, wanted in self._outputs(inst, _copies(inst, given, 0xFF), plain, how):
            wrong = differing(found, wanted, 0)
            if wrong.any():
                label, index = element(name, wrong)
                if wanted[index] == 0 and found[index].tobytes() == _filler(found, 0xFF):
                    hint = "a kernel writes into its outputs, and what it returns is ignored"
                    raise Fault(f"the kernel of {inst.kind} does not write {label}; {hint}")
                raise Fault(f"the kernel of {inst.kind} gives another {label} {how}")

    def _check_in_place(self, inst: rt.Instruction, given: list[Array], plain: list[Array]) -> None:
        names, places = inst.operand_names, range(len(given))
        for out, source in ((o, s) for o in places for s in places if inst.is_in_place(o, s)):
            if type_of(given[out]) == type_of(given[source]):
                arrays = _copies(inst, given, 0)
                arrays[out] = arrays[source]
                how = f"when {names[out]!r} shares memory with {names[source]!r}"
                self._compare(inst, arrays, plain, f"{how}, as `in_place` allows")

    def _check_dropped(self, inst: rt.Instruction, given: list[Array], plain: list[Array]) -> None:
        for spec in inst.operand_specs:
            if spec.kind == "out" and spec.optional and not spec.variadic:
                kept = [i for i, other in enumerate(inst.operand_specs) if other is not spec]
                short = inst.clone()
                short.drop_operand(spec)
                arrays = _copies(short, [given[i] for i in kept], 0)
                how = f"without its optional output {spec.name!r}"
                self._compare(short, arrays, [plain[i] for i in kept], how)

    def _compare(
        self, inst: rt.Instruction, arrays: list[Array], plain: list[Array], how: str
    ) -> None:
        for name, found, wanted in self._outputs(inst, arrays, plain, how):
            wrong = differing(found, wanted, tolerance(wanted))
            if wrong.any():
                label, index = element(name, wrong)
                values = f"{label} is {found[index]!s} instead of {wanted[index]!s}"
                raise Fault(f"in the kernel of {inst.kind}, {values} {how}")

    def _outputs(
        self, inst: rt.Instruction, arrays: list[Array], plain: list[Array], how: str
    ) -> list[tuple[str, Array, Array]]:
        try:
            self._executor.bind(inst, arrays)()
        except Exception as error:
            raise Fault(f"the kernel of {inst.kind} fails {how}: {describe(error)}") from error
        rows = zip(inst.operand_specs, inst.operand_names, arrays, plain, strict=True)
        return [(name, a, b) for spec, name, a, b in rows if spec.kind in ("out", "inout")]


def _filler(like: Array, byte: int) -> bytes:
    return bytes([min(byte, 1) if like.dtype.kind == "b" else byte]) * like.itemsize


def _copies(inst: rt.Instruction, given: Sequence[Array], byte: int) -> list[Array]:
    """Separate operands: copies of those that are read, and the others filled with a byte."""
    arrays = [aligned_zeros(type_of(array)) for array in given]
    for spec, copy, array in zip(inst.operand_specs, arrays, given, strict=True):
        copy[...] = array if spec.reads else np.frombuffer(_filler(array, byte), array.dtype)[0]
    return arrays
