"""The names that a list of nodes can see: in the main graph, a function's body or a subgraph."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field, replace

from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto

from nodegen_runtime import ModelError
from nodegen_toolkit.onnx.dialect import domain_of
from nodegen_toolkit.onnx.order import names_read
from nodegen_toolkit.onnx.schemas import unsupported_attributes
from nodegen_toolkit.onnx.sequences import Operand


@dataclass
class Scope:
    """Some nodes, with the opset `versions` and the named `values` that they see.

    A value is None if it could not be imported. `returns` names the scope's results. In a
    function's body, `attributes` are those of the call, and `absent` names the inputs that it
    leaves out.
    """

    nodes: Sequence[NodeProto]
    versions: dict[str, int]
    values: MutableMapping[str, Operand | None] = field(default_factory=dict)
    returns: Sequence[str] = ()
    attributes: Mapping[str, AttributeProto] = field(default_factory=dict)
    absent: frozenset[str] = frozenset()
    used: set[str] = field(init=False)
    """The names that are read or returned."""

    def __post_init__(self) -> None:
        self.used = names_read(self.nodes).union(self.returns)

    def call(
        self,
        body: FunctionProto,
        node: NodeProto,
        inputs: Sequence[Operand | None],
        defaults: Mapping[str, AttributeProto],
    ) -> Scope:
        """The scope of a function that `node` calls."""
        if extra := {each.name for each in node.attribute} - {*body.attribute, *defaults}:
            raise unsupported_attributes(list(extra))
        if len(inputs) > len(body.input) or any(node.output[len(body.output) :]):
            raise ModelError(f"expected {len(body.input)} inputs and {len(body.output)} outputs")
        given = zip(body.input, node.input, inputs, strict=False)
        values = {formal: value for formal, actual, value in given if actual}
        attributes = {name: each for name, each in defaults.items() if each.type}
        attributes.update((each.name, each) for each in node.attribute)
        wanted = zip(body.output, node.output, strict=False)
        return Scope(
            body.node,
            self.versions | versions_of(body),
            values,
            [formal if actual else "" for formal, actual in wanted],
            attributes,
            frozenset(body.input).difference(values),
        )

    def nested(self, graph: GraphProto, inputs: Sequence[Operand]) -> Scope:
        """The scope of a subgraph, which sees this one's names too."""
        if len(inputs) != len(graph.input):
            raise ModelError(f"expected a subgraph with {len(inputs)} inputs")
        names = [info.name for info in graph.input]
        return replace(
            self,
            nodes=graph.node,
            values=ChainMap(dict(zip(names, inputs, strict=True)), self.values),
            returns=[info.name for info in graph.output],
        )

    def bind(self, node: NodeProto) -> NodeProto:
        """A node of a function body with the attributes and the absent inputs of this call."""
        if self.absent.isdisjoint(node.input) and not any(a.ref_attr_name for a in node.attribute):
            return node
        bound = NodeProto()
        bound.CopyFrom(node)
        bound.input[:] = ["" if name in self.absent else name for name in node.input]
        del bound.attribute[:]
        for each in node.attribute:
            actual = self.attributes.get(each.ref_attr_name) if each.ref_attr_name else each
            if actual is not None:
                bound.attribute.append(actual)
                bound.attribute[-1].name = each.name
        return bound


def versions_of(proto: ModelProto | FunctionProto) -> dict[str, int]:
    return {domain_of(entry.domain): entry.version for entry in proto.opset_import}
