"""The base of generated gradient nodes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar, Self

from nodegen_runtime.errors import GraphError
from nodegen_runtime.fields import grouped, spread
from nodegen_runtime.graph.inference import Types, signature_of
from nodegen_runtime.graph.node import Node, Value
from nodegen_runtime.graph.signature import Sig


class GradNode(Node):
    """The base of generated gradient nodes, such as `ReluGradNode`.

    Its inputs are those of the forward node, then that node's results, and then the gradients of
    those results. Its own results are the gradients of the forward inputs.
    """

    __slots__ = ()
    forward_class: ClassVar[type[Node]]
    """The class of the node that this is the gradient of."""
    _ignores_activation: ClassVar[bool] = False
    """Its formulas are those of the op without a fused activation."""

    def __init_subclass__(cls, forward: type[Node]) -> None:
        super().__init_subclass__()
        cls.forward_class = forward
        forward.gradient_node = cls

    @classmethod
    def of(cls, node: Node, grads: Sequence[Value]) -> Self:
        """The detached gradient node of `node`, given a gradient for each of its results."""
        results = [field.read(node) for field in node.result_fields]
        entries = grouped(node.result_fields, grads, node.result_groups)
        return cls([*node.grouped_inputs, *results, *entries], node.members)

    def forward_node(self) -> Node:
        """A detached node like the one that this is the gradient of."""
        inputs = self.grouped_inputs[: len(self.forward_class.input_fields)]
        return self.forward_class(inputs, self.members)

    @property
    def differentiated(self) -> list[Value]:
        """The forward input that each result is the gradient of."""
        each = spread(self.input_fields, self.input_groups)
        names = {field.gradient_of for field in self.result_fields}
        return [v for field, v in zip(each, self.inputs, strict=True) if field.name in names]

    def signature(self) -> Sig:
        """What the forward inputs bind the names in the forward op's signature to."""
        return signature_of(self, self.forward_class)

    def infer(self, sig: Sig) -> Types:
        """Check the inputs against the forward op. Each gradient has the type of its input."""
        forward = self.forward_node()
        expected = [value.type for value in forward.results] * 2
        found = [value.type for value in self.inputs[len(forward.inputs) :]]
        if found != expected:
            raise GraphError(f"the results and their gradients must be {expected}, found {found}")
        return [types_of(getattr(self, field.gradient_of)) for field in self.result_fields]


def types_of(entry: Any) -> Any:
    """The type of a value, the types of a group of values, or None for an absent one."""
    if isinstance(entry, list | tuple):
        return [value.type for value in entry]
    return None if entry is None else entry.type
