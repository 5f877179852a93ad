"""Binds the kernels that a spec gives single backends, and those that end in an activation."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from nodegen_runtime.errors import CompileError
from nodegen_runtime.fields import grouped
from nodegen_runtime.graph.node import Node
from nodegen_runtime.graph.signature import require
from nodegen_runtime.ir.function import IRFunction
from nodegen_runtime.ir.instruction import Instruction, Step
from nodegen_runtime.opsets.opset import import_name, opsets_of
from nodegen_runtime.tensor import Array

NO_ACTIVATION = {"fused_activation": "none", "fused_activation_args": ()}


class Activated(NamedTuple):
    """A fused activation: the instruction that it is by itself, and the members of that."""

    instruction: type[Instruction]
    members: dict[str, float]


def _activations(op: Node | Instruction) -> Mapping[str, type[Instruction]]:
    """The instruction for each activation, if nodegen can apply those of the class."""
    return getattr(op, "_activations", {})


def check_activation(op: Node | Instruction) -> None:
    """Raise GraphError unless a fused activation has an argument for each of its members."""
    name, arguments = (op.members[member] for member in NO_ACTIVATION)
    instruction = _activations(op).get(name)
    count = 0 if instruction is None else len(instruction.member_fields)
    require(len(arguments) == count, f"{count} fused_activation_args for {name}")


def fused_activation(op: Node | Instruction) -> Activated | None:
    """The fused activation of a node, or of an instruction with `generated` for it, or None.

    The result has the activation's own `instruction` class, and the `members` to make one with.
    """
    instruction = _activations(op).get(op.members.get("fused_activation", ""))
    if instruction is None:
        return None
    check_activation(op)
    names = [field.name for field in instruction.member_fields]
    return Activated(
        instruction, dict(zip(names, op.members["fused_activation_args"], strict=True))
    )


def bind_kernel(
    inst: Instruction,
    kernel: Callable[..., object],
    arrays: Sequence[Array],
    bind_activation: Callable[[Instruction, Sequence[Array]], Step] | None = None,
) -> Step:
    """A call that runs `kernel(*operands, **members)` for `inst`, and then any fused activation.

    `arrays` has one array for each operand. `bind_activation` binds the activation's own
    instruction, which by default runs its NumPy kernel.
    """
    operands = grouped(inst.operand_fields, arrays, inst.operand_groups)
    members = inst.members
    if _activations(inst):
        members = {name: each for name, each in members.items() if name not in NO_ACTIVATION}
    work = partial(kernel, *operands, **members)
    activation = fused_activation(inst)
    if activation is None:
        return work
    result = inst.operands[0]
    alone, ends = activation.instruction((result, result), activation.members), [arrays[0]] * 2
    activate = alone.bind(ends) if bind_activation is None else bind_activation(alone, ends)

    def step() -> None:
        work()
        activate()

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
