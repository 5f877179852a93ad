"""Makes the model that a module is saved as."""

import json
from collections.abc import Iterable

import onnx
from onnx import AttributeProto, helper

from nodegen_runtime import Body, Function, ModelError, Module, Node, SaveNode, Value, origins
from nodegen_runtime.graph.body import bodies_in
from nodegen_runtime.names import Names
from nodegen_toolkit.onnx.members import encode_member
from nodegen_toolkit.onnx.saved import layout
from nodegen_toolkit.onnx.tensors import CODES, ir_version_for
from nodegen_toolkit.onnx.writer import Store
from nodegen_toolkit.text.size_writer import SizeWriter, dim_options, require_saved_first

_STANDARD_OPSET = 21


def constant_bytes(module: Module) -> int:
    """The bytes of a module's constants, with those of the functions that are members."""
    modules = [module, *(body.function.module for body in _bodies(module))]
    return sum(node.type.nbytes for each in modules for node in each.constants.values())


def to_model(module: Module, store: Store) -> onnx.ModelProto:
    """The model that holds a module. `store` puts a constant's data into its tensor, or aside."""
    return _Writer(module, store).model


def _bodies(module: Module) -> list[Body]:
    return bodies_in(node for function in module.functions.values() for node in function.nodes)


class _Writer:
    def __init__(self, module: Module, store: Store) -> None:
        self.model, self._store = onnx.ModelProto(producer_name="nodegen"), store
        self._names: dict[Value, str] = {}
        self._unique = Names()
        self._numbers: dict[Function, int] = {}
        """The number of each function that is a member."""
        # A module that needs no more than the first format stays readable by older releases.
        self._domains = {layout.DOMAIN: 1, "": _STANDARD_OPSET}
        graph, sizes = self.model.graph, SizeWriter()
        graph.name = "module"
        for body in _bodies(module):
            self._write_member(body.function)
        self._write_storage(module, graph, "", sizes)
        self._write_dims(graph, sizes)
        for name, function in module.functions.items():
            inside = self._new_graph(layout.FUNCTION, function, f"function/{name}")
            self._write_nodes(function, inside, sizes.inner())
        self.model.ir_version = ir_version_for({value.dtype for value in self._names})
        self.model.opset_import.extend(helper.make_opsetid(*e) for e in self._domains.items())

    def _write_member(self, function: Function) -> None:
        self._domains[layout.DOMAIN] = 2
        number = self._numbers[function] = len(self._numbers)
        prefix, sizes = layout.member_prefix(number), SizeWriter()
        graph = self._new_graph(layout.MEMBER, function, f"{prefix}function")
        self._write_storage(function.module, graph, prefix, sizes)
        self._write_nodes(function, graph, sizes)

    def _new_graph(self, op_type: str, function: Function, output: str) -> onnx.GraphProto:
        self._domains.update(dict.fromkeys(function.opsets, 1))
        call = self.model.graph.node.add(
            op_type=op_type, domain=layout.DOMAIN, name=function.name, output=[output]
        )
        opsets = [each.encode() for each in function.opsets]
        call.attribute.add(name="opsets", type=AttributeProto.STRINGS, strings=opsets)
        graph: onnx.GraphProto = call.attribute.add(name="body", type=AttributeProto.GRAPH).g
        graph.name = function.name
        return graph

    def _write_storage(
        self, module: Module, graph: onnx.GraphProto, prefix: str, sizes: SizeWriter
    ) -> None:
        require_saved_first(module.placeholders.values(), module.functions.values())
        for name, placeholder in module.placeholders.items():
            value = placeholder.result
            self._names[value] = prefix + layout.PLACEHOLDER + name
            type = _type_proto(value, sizes.placeholder_shape(value.type))
            info = graph.input.add(name=self._names[value], type=type)
            if placeholder.trainable:
                info.metadata_props.add(key=layout.TRAINABLE, value="true")
        for name, constant in module.constants.items():
            value = constant.result
            self._names[value] = prefix + layout.CONSTANT + name
            tensor = self.model.graph.initializer.add(
                name=self._names[value], data_type=CODES[value.dtype], dims=value.shape
            )
            self._store(tensor, constant.payload)

    def _write_nodes(self, function: Function, graph: onnx.GraphProto, sizes: SizeWriter) -> None:
        for node in function.verify():
            for value in node.results:
                self._names[value] = self._unique.unique(layout.VALUE + value.name)
            try:
                graph.node.append(self._encoded(node, sizes))
            except ModelError as error:
                raise ModelError(f"cannot save {node.kind} %{node.name}: {error}") from None
            for value in node.results:
                type = _type_proto(value, sizes.result_shape(value.type))
                graph.value_info.add(name=self._names[value], type=type)
        if guards := [sizes.guard(guard) for guard in function.guards]:
            self._domains[layout.DOMAIN] = 2
            graph.metadata_props.add(key=layout.GUARDS, value=json.dumps(guards))
        self._write_dims(graph, sizes)

    def _write_dims(self, graph: onnx.GraphProto, sizes: SizeWriter) -> None:
        if dims := {name: dim_options(dim) for name, dim in sizes.dims.items()}:
            self._domains[layout.DOMAIN] = 2
            graph.metadata_props.add(key=layout.DIMS, value=json.dumps(dims))

    def _encoded(self, node: Node, sizes: SizeWriter) -> onnx.NodeProto:
        known = node.opset.nodes.get(node.kind) if node.opset else SaveNode
        if not node.is_serializable or type(node) is not known:
            raise ModelError(
                "it is in no op set" if node.is_serializable else "it has `serialize: false`"
            )
        proto = onnx.NodeProto(
            op_type=node.kind,
            domain=node.opset.name if node.opset else layout.DOMAIN,
            name=node.name,
            input=[self._names[value] for value in node.dependencies],
            # ONNX wants an input or an output, and an empty name stands for none.
            output=[self._names[value] for value in node.results] or [""],
        )
        for member in node.member_fields:
            value = node.members[member.name]
            proto.attribute.append(
                encode_member(member.name, member.type, value, sizes, self._numbers)
            )
        if node.input_groups is not None:
            proto.attribute.add(
                name=layout.GROUPS, type=AttributeProto.INTS, ints=node.input_groups
            )
        if node.predicate is not None:
            proto.attribute.add(name=layout.PREDICATED, type=AttributeProto.INT, i=1)
        if origins(node) != (node.name,):
            proto.metadata_props.add(key=layout.ORIGINS, value=json.dumps(origins(node)))
        return proto


def _type_proto(value: Value, shape: Iterable[int | str]) -> onnx.TypeProto:
    return helper.make_tensor_type_proto(CODES[value.dtype], list(shape))
