"""The defaults of members, for readers of files that leave some out."""

import inspect
from collections.abc import Mapping
from typing import Any

from nodegen_runtime.graph.gradient import GradNode
from nodegen_runtime.graph.node import Node
from nodegen_runtime.ir.instruction import Instruction
from nodegen_runtime.opsets.opset import OpSet


def member_defaults(cls: type[Node] | type[Instruction], opset: OpSet) -> Mapping[str, Any]:
    """The default of each member of a node or instruction class that has one, by name.

    `opset` is the op set that defines the class. The values have the form that `members` holds.
    """
    if cls in opset.member_defaults:
        return opset.member_defaults[cls]
    if issubclass(cls, Instruction):
        method = getattr(opset.ir_builder, f"create_{cls.default_name}", None)
    else:
        forward = cls.forward_class if issubclass(cls, GradNode) else cls
        method = getattr(opset.builder, forward.default_name, None)
    parameters = inspect.signature(method).parameters.values() if method else ()
    given = {each.name: each.default for each in parameters if each.default is not each.empty}
    defaults = {f.name: f.type.convert(given[f.name]) for f in cls.member_fields if f.name in given}
    opset.member_defaults[cls] = defaults
    return defaults
