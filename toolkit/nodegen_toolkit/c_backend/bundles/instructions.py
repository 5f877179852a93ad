"""Writes each instruction of a variant as a call of its kernel."""

from contextlib import ExitStack

import nodegen_runtime as rt
from nodegen_c_ops import CReduceInst
from nodegen_ops import (
    AssertInst,
    BatchedReduceAddInst,
    IfInst,
    InsertTensorInst,
    LoopInst,
    MeasureInst,
    ScanInst,
)
from nodegen_runtime.ir.function import dims_of_instruction, interface_of
from nodegen_runtime.members import new_dims
from nodegen_runtime.sizes.holders import same
from nodegen_toolkit.c_backend.bundles import control
from nodegen_toolkit.c_backend.bundles.bounds import NoSizesError, most
from nodegen_toolkit.c_backend.bundles.offloading import Device
from nodegen_toolkit.c_backend.bundles.statements import Statements, has_elements
from nodegen_toolkit.c_backend.bundles.text import quoted, size_text
from nodegen_toolkit.c_backend.bundles.variants import Variant
from nodegen_toolkit.c_backend.bundles.weights import WeightsFile
from nodegen_toolkit.c_backend.formulas.expressions import ctype
from nodegen_toolkit.c_backend.planners.plans import Kernel, in_lines
from nodegen_toolkit.c_backend.translation import CFunction

_NAMED_ORIGINS = 3


class Instructions:
    """Writes the statements of variants.

    On the way it collects the `kernels` that they call, the `scratch_bytes` that those need, and a
    line in `missing` for each instruction that has no C form.
    """

    def __init__(
        self, weights: WeightsFile, translate: control.Translate, device: Device | None
    ) -> None:
        self._weights, self._translate, self._device = weights, translate, device
        self.kernels: dict[CFunction, Kernel] = {}
        self.scratch_bytes = 0
        self.missing: dict[str, None] = {}

    def statements(self, variant: Variant, tensors: list[str], given: list[str]) -> Statements:
        """Write the C of a variant. Raises NoSizesError if it can never run."""
        launches = self._device.launches(variant.ir) if self._device else {}
        for inst in (each for each in variant.ir.body if each not in launches and _has_work(each)):
            empty = [each for each in inst.inputs if same(each.size, 0)]
            if empty and inst not in variant.translation.kernels and not _takes_empty_inputs(inst):
                raise NoSizesError(f"{_described(inst)} has the empty input {empty[0].type}")
        out = Statements(variant, tensors, given, self._weights)
        if any(inst.predicate is not None for inst in variant.ir):
            _clear(out, variant.ir)
        for inst in variant.ir.body:
            if launch := launches.get(inst):
                launch(out)
            elif inst not in launches and _has_work(inst):
                out.line(f"/* {_described(inst)} */")
                with ExitStack() as inside:
                    if inst.predicate is not None:
                        flags = f"{out.address(inst.predicate)}, {size_text(inst.predicate.size)}"
                        inside.enter_context(out.block(f"if (any({flags}))"))
                    self._write(out, inst, variant)
                out.learn(new_dims(inst))
        return out

    def _write(self, out: Statements, inst: rt.Instruction, variant: Variant) -> None:
        if isinstance(inst, IfInst):
            control.branch(out, self._translate, inst)
        elif isinstance(inst, LoopInst):
            control.loop(out, self._translate, inst)
        elif isinstance(inst, ScanInst):
            control.scan(out, self._translate, inst)
        elif isinstance(inst, MeasureInst):
            number = f"*({ctype(inst.input.dtype)} *)({out.address(inst.input)})"
            out.settle(inst.size, number)
        elif isinstance(inst, AssertInst):
            out.require(f"*({out.address(inst.condition)})")
            to, source = out.address(inst.result), out.address(inst.input)
            out.line(f"COPY({to}, {source}, {size_text(inst.input.nbytes)});")
        elif inst in variant.translation.kernels:
            function = variant.translation.functions[inst]
            kernel = variant.translation.kernels[inst]
            self.kernels[function] = kernel
            self.scratch_bytes = max(self.scratch_bytes, in_lines(most(kernel.scratch)))
            self._call(out, inst, function.name, kernel)
        elif _is_sum(inst) and any(same(each.size, 0) for each in inst.inputs):
            _clear_buffer(out, inst.outputs[0])
        else:
            self.missing[_described(inst)] = None

    def _call(self, out: Statements, inst: rt.Instruction, name: str, kernel: Kernel) -> None:
        weights = kernel.weights
        replaced = weights.operands if weights and weights.replaces_operands else ()
        arguments = [
            "0" if index in replaced else out.address(buffer)
            for index, buffer in enumerate(inst.operands)
        ]
        arguments.append(
            f"run->weights + {self._weights.packed(inst, weights)}" if weights else "0"
        )
        arguments += ["sizes"] if dims_of_instruction(inst) else []
        # Kernels take no empty operand.
        has_work = [has_elements([buffer]) for buffer in _deciding(inst)]
        with ExitStack() as inside:
            if has_work and all(has_work):
                either = dict.fromkeys(" && ".join(each) for each in has_work)
                test = next(iter(either)) if len(either) == 1 else f"({') || ('.join(either)})"
                inside.enter_context(out.block(f"if ({test})"))
            assured = has_work[0] if len(has_work) == 1 else []
            sizes = has_elements(inst.inputs + inst.outputs)
            needed = " && ".join(each for each in sizes if each not in assured)
            if needed and _is_sum(inst):
                _clear_buffer(out, inst.outputs[0])
                inside.enter_context(out.block(f"if ({needed})"))
            elif needed:
                out.require(needed)
            out.line(f"RUN({name}, {', '.join(arguments)});")


def _deciding(inst: rt.Instruction) -> list[rt.Buffer]:
    """The operands that leave an instruction nothing to do if all of them are empty."""
    return [inst.src] if isinstance(inst, InsertTensorInst) else list(inst.outputs)


def _is_sum(inst: rt.Instruction) -> bool:
    is_fused_sum = isinstance(inst, CReduceInst) and inst.mode == "sum"
    return is_fused_sum or isinstance(inst, BatchedReduceAddInst)


def _takes_empty_inputs(inst: rt.Instruction) -> bool:
    return _is_sum(inst) or isinstance(inst, AssertInst | IfInst | LoopInst | ScanInst)


def _has_work(inst: rt.Instruction) -> bool:
    is_empty = bool(inst.outputs) and all(same(buffer.size, 0) for buffer in _deciding(inst))
    has_other_work = bool(new_dims(inst)) or inst.has_side_effects or isinstance(inst, AssertInst)
    return (has_other_work or not is_empty) and not inst.is_no_op


def _clear(out: Statements, ir: rt.IRFunction) -> None:
    """What a predicate leaves unwritten is zero, as it is in a program."""
    out.line(f"CLEAR(memory, {out.arena_bytes});")
    inputs, outputs, _ = interface_of(ir)
    for weight in ir.placeholders:
        if weight.placeholder in outputs and weight.placeholder not in inputs:
            _clear_buffer(out, weight)


def _clear_buffer(out: Statements, buffer: rt.Buffer) -> None:
    out.line(f"CLEAR({out.address(buffer)}, {size_text(buffer.nbytes)});")


def _described(inst: rt.Instruction) -> str:
    """An instruction's kind, type and origins, in a form that is safe within a C comment."""
    origins = rt.origins(inst)
    names = ", ".join(map(quoted, origins[:_NAMED_ORIGINS]))
    more = f" and {len(origins) - _NAMED_ORIGINS} more" if len(origins) > _NAMED_ORIGINS else ""
    types = "".join(f" {buffer.type}" for buffer in inst.outputs[:1])
    return f"{inst.kind}{types}, from {names}{more}"
