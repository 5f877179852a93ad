"""Turns the two members of `fused_activation` into an epilogue, for generated code."""

from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np

from nodegen_runtime.graph.node import Node
from nodegen_runtime.graph.signature import require
from nodegen_runtime.ir.instruction import Instruction
from nodegen_runtime.operation import Operation
from nodegen_runtime.opsets.irgen import IRGen
from nodegen_runtime.opsets.kernels import Epilogue

NO_ACTIVATION = {"fused_activation": "none", "fused_activation_args": ()}


def epilogue_among(**instructions: type[Instruction]) -> Any:
    """The property `_epilogue` of an op, given the instruction for each activation's name.

    Reading it raises GraphError unless the op has an argument for each of that one's members.
    """

    def epilogue(op: Operation) -> Epilogue | None:
        name, arguments = (op.members[member] for member in NO_ACTIVATION)
        kind = instructions.get(name)
        names = [field.name for field in kind.member_fields] if kind else []
        require(len(arguments) == len(names), f"{len(names)} fused_activation_args for {name}")
        return Epilogue(kind, dict(zip(names, arguments, strict=True))) if kind else None

    return property(epilogue)


def check_arguments(node: Node) -> None:
    """Raise GraphError unless the node's activation has as many arguments as it takes."""
    _ = node._epilogue


def then_activate(emit: Callable[[Any, Any, Any], object]) -> Callable[[IRGen, Any, Node], object]:
    """An IRGen case that gives `emit` the node without its activation, and then adds that."""

    def case(irgen: IRGen, builder: Any, node: Node) -> object:
        if (epilogue := node._epilogue) is None:
            return emit(irgen, builder, node)
        plain = node.clone(members=node.members | NO_ACTIVATION)
        inst = emit(irgen, builder, plain)
        for result, twin in zip(node.results[1:], plain.results[1:], strict=True):
            irgen.register(result, irgen.ir.value_buffers[twin])
        operands = irgen.allocate(node.results[0]), irgen.buffer(plain.results[0])
        builder.create(epilogue.instruction, operands, epilogue.members)
        return inst

    return case


def gradient_before_activation(g: Any, grad: Any, result: Any, members: Mapping[str, Any]) -> Any:
    """The gradient before a fused activation, from its `result`, since its input is not stored.

    `g` is a GraphBuilder for values, or `ON_ARRAYS` for arrays.
    """
    name, args = members["fused_activation"], members["fused_activation_args"]
    match name:
        case "relu":
            return g.where(g.gt(result, 0), grad, 0)
        case "clip":
            return g.where(g.gt(result, args[0]), g.where(g.lt(result, args[1]), grad, 0), 0)
        case "tanh":
            return g.mul(grad, g.sub(1, g.mul(result, result)))
        case "sigmoid":
            return g.mul(g.mul(grad, result), g.sub(1, result))
        case "leaky_relu":
            return g.where(g.gt(result, 0), grad, g.mul(grad, args[0]))
    return grad


ON_ARRAYS = SimpleNamespace(
    where=np.where, gt=np.greater, lt=np.less, mul=np.multiply, sub=np.subtract
)
