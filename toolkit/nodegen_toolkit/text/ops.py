"""The names of ops in text. A standard op has its own; a pack's has its package's before it."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple, TypeAlias

import nodegen_ops
from nodegen_runtime import ConstantNode, Instruction, Node, OpSet, PlaceholderNode

Op: TypeAlias = type[Node] | type[Instruction]
STANDARD = nodegen_ops.OPSET


class Named(NamedTuple):
    name: str
    cls: Op
    opset: OpSet


def named_ops(opsets: Iterable[OpSet], *, of_ir: bool) -> list[Named]:
    """The ops that a line can call. Storage and declarations have lines of their own."""
    found = []
    for opset in dict.fromkeys([STANDARD, *opsets]):
        table: Mapping[str, Op] = opset.instructions if of_ir else opset.nodes
        for kind, cls in table.items():
            has_own_line = cls in (ConstantNode, PlaceholderNode) or getattr(
                cls, "is_declaration", False
            )
            if not has_own_line:
                found.append(
                    Named(kind if opset is STANDARD else f"{opset.name}.{kind}", cls, opset)
                )
    return found
