"""Binds the kernels that a spec gives single backends, and those that end in an epilogue."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from nodegen_runtime.errors import CompileError
from nodegen_runtime.fields import grouped
from nodegen_runtime.formulas.compute import compute_term
from nodegen_runtime.formulas.terms import Term
from nodegen_runtime.ir.function import IRFunction
from nodegen_runtime.ir.instruction import Instruction, Step
from nodegen_runtime.operation import Operation
from nodegen_runtime.opsets.opset import import_name, opsets_of
from nodegen_runtime.tensor import Array, DType


class Epilogue(NamedTuple):
    """An element-wise `instruction` with its `members`, which an op applies to its first result."""

    instruction: type[Instruction]
    members: dict[str, float]

    def term(self, dtype: DType) -> Term:
        """Its formula, whose one input is an element of that result."""
        return compute_term(self.instruction.formula, [dtype], self.members, dtype)


def fused_activation(op: Operation) -> Epilogue | None:
    """The fused activation of a node, or of an instruction with `generated` for it, or None.

    The result has the activation's own `instruction` class, the `members` to make one with, and the
    method `term(dtype)` for its formula.
    """
    epilogue: Epilogue | None = op._epilogue
    return epilogue


def bind_kernel(
    inst: Instruction,
    kernel: Callable[..., object],
    arrays: Sequence[Array],
    bind_epilogue: Callable[[Instruction, Sequence[Array]], Step] | None = None,
) -> Step:
    """A call that runs `kernel(*operands, **members)` for `inst`, and then any epilogue.

    `arrays` has one array for each operand. `bind_epilogue` binds the epilogue's own instruction,
    which by default runs its NumPy kernel.
    """
    operands = grouped(inst.operand_fields, arrays, inst.operand_groups)
    members = {n: each for n, each in inst.members.items() if n not in inst._epilogue_members}
    work = partial(kernel, *operands, **members)
    if (epilogue := inst._epilogue) is None:
        return work
    result = inst.operands[0]
    alone, ends = epilogue.instruction((result, result), epilogue.members), [arrays[0]] * 2
    finish = alone.bind(ends) if bind_epilogue is None else bind_epilogue(alone, ends)

    def step() -> None:
        work()
        finish()

    return step


def backend_kernels(ir: IRFunction, backend: str) -> dict[type[Instruction], Callable[..., Any]]:
    """The kernel of each instruction class that the specs give the backend with that name.

    They come from the `kernels` keys of the IR's op sets. Raises CompileError if one cannot be
    imported.
    """
    kernels = {}
    for opset in opsets_of(ir):
        for kernel in opset.kernels:
            if kernel.backend == backend:
                try:
                    kernels[kernel.instruction] = import_name(kernel.path)
                except (ImportError, AttributeError) as error:
                    raise CompileError(
                        f"cannot import the kernel {kernel.path}: {error}"
                    ) from error
    return kernels
