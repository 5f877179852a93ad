"""Makes a module of the model that it was saved as."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

import onnx

from nodegen_runtime import (
    Body,
    Function,
    ModelError,
    Module,
    Node,
    OpSet,
    SaveNode,
    Value,
    set_origins,
)
from nodegen_runtime.errors import choices
from nodegen_toolkit.onnx.files import naming
from nodegen_toolkit.onnx.members import decode_member, written_type
from nodegen_toolkit.onnx.saved import layout
from nodegen_toolkit.onnx.tensors import TensorReader
from nodegen_toolkit.text.size_reader import SizeReader


def to_module(model: onnx.ModelProto, opsets: Mapping[str, OpSet], reader: TensorReader) -> Module:
    """The module that a model holds. Its ops come from `opsets`, and nothing is ever imported."""
    _check_outline(model, opsets)
    return _Reader(model.graph, opsets, reader).module()


def _check_outline(model: onnx.ModelProto, opsets: Mapping[str, OpSet]) -> None:
    version = next(entry.version for entry in model.opset_import if entry.domain == layout.DOMAIN)
    if version not in layout.FORMAT_VERSIONS:
        known = " and ".join(map(str, layout.FORMAT_VERSIONS))
        raise ModelError(f"the file has format version {version}, but this nodegen reads {known}")
    calls = [(call, _attributes(call)) for call in model.graph.node]
    for call, parts in calls:
        is_known = call.domain == layout.DOMAIN and call.op_type in (layout.FUNCTION, layout.MEMBER)
        if not is_known or {*parts} != {"opsets", "body"}:
            raise ModelError(f"node {call.name!r} is not a saved function")
    attached = {name.decode() for _, parts in calls for name in parts["opsets"].strings}
    if not {"", *attached} <= {entry.domain for entry in model.opset_import}:
        raise ModelError("truncated: it lacks some of its opset imports")
    used = {node.domain: None for _, parts in calls for node in parts["body"].g.node}
    if missing := [name for name in used if name != layout.DOMAIN and name not in opsets]:
        flags = " ".join(f"--pack {name}" for name in missing)
        raise ModelError(
            f"the file needs the pack {', '.join(map(repr, missing))}; give `{flags}`, or `packs` "
            "in Python"
        )


class _Reader:
    def __init__(
        self, graph: onnx.GraphProto, opsets: Mapping[str, OpSet], tensors: TensorReader
    ) -> None:
        self._graph, self._opsets, self._tensors = graph, opsets, tensors
        self._bodies: list[Body] = []
        self._initializers: dict[str, list[onnx.TensorProto]] = {}
        """The constants of each module, by the prefix of their names."""
        for tensor in graph.initializer:
            prefix, found, _ = tensor.name.partition(layout.CONSTANT)
            self._initializers.setdefault(prefix if found else "", []).append(tensor)

    def module(self) -> Module:
        for call in self._graph.node:
            if call.op_type == layout.MEMBER:
                self._bodies.append(self._body(call))
        module, sizes = Module(), SizeReader()
        _declare_dims(self._graph, sizes)
        storage = self._storage(module, self._graph.input, "", sizes)
        for call in self._graph.node:
            if call.op_type == layout.FUNCTION:
                inner = sizes.inner()
                _declare_dims(_attributes(call)["body"].g, inner)
                self._function(module, call, storage, inner)
        sizes.require_known(list(storage.values()))
        return module

    def _body(self, call: onnx.NodeProto) -> Body:
        module, sizes, graph = Module(), SizeReader(), _attributes(call)["body"].g
        with naming(f"member function {len(self._bodies)}"):
            _declare_dims(graph, sizes)
            prefix = layout.member_prefix(len(self._bodies))
            storage = self._storage(module, graph.input, prefix, sizes)
            function = self._function(module, call, storage, sizes)
            sizes.require_known(list(storage.values()))
            return Body(function)

    def _storage(
        self, module: Module, inputs: Iterable[onnx.ValueInfoProto], prefix: str, sizes: SizeReader
    ) -> dict[str, Value]:
        storage = {}
        for info in inputs:
            trainable = any(entry.key == layout.TRAINABLE for entry in info.metadata_props)
            name = info.name.removeprefix(prefix + layout.PLACEHOLDER)
            with naming(repr(info.name)):
                type = written_type(info.type)
                storage[info.name] = sizes.placeholder(module, name, type, trainable=trainable)
        for tensor in self._initializers.get(prefix, ()):
            name = tensor.name.removeprefix(prefix + layout.CONSTANT)
            with naming(repr(tensor.name)):
                array = self._tensors.read(tensor)
            storage[tensor.name] = module.create_constant(name, array, copy=False)
        return storage

    def _function(
        self, module: Module, call: onnx.NodeProto, storage: Mapping[str, Value], sizes: SizeReader
    ) -> Function:
        function, parts = module.create_function(call.name), _attributes(call)
        for name in map(bytes.decode, parts["opsets"].strings):
            if name in self._opsets:
                function.attach(self._opsets[name])
        graph = parts["body"].g
        types = {info.name: info.type for info in graph.value_info}
        values: dict[str, Value] = {}
        for proto in graph.node:
            with naming(f"function {function.name!r}, {proto.op_type} %{proto.name}"):
                inputs = [values.get(name) or storage.get(name) for name in proto.input]
                if None in inputs:
                    unknown = proto.input[inputs.index(None)]
                    raise ModelError(f"nothing before it defines {unknown!r}")
                node = function.add(_decode_node(proto, self._opsets, inputs, sizes, self._bodies))
                outputs = [name for name in proto.output if name]
                saved = [written_type(types.get(name, onnx.TypeProto())) for name in outputs]
                found = [value.type for value in node.results]
                if not sizes.accepts(node, saved):
                    raise ModelError(
                        f"it was saved with the results {saved}, but now gives {found}"
                    )
                values.update(zip(outputs, node.results, strict=True))
        with naming(f"the guards of function {function.name!r}"):
            function.guards = dict.fromkeys(map(sizes.guard, _metadata(graph, layout.GUARDS, [])))
        return function


def _attributes(proto: onnx.NodeProto) -> dict[str, onnx.AttributeProto]:
    return {each.name: each for each in proto.attribute}


def _metadata(graph: onnx.GraphProto, key: str, default: object) -> Any:
    return next((json.loads(e.value) for e in graph.metadata_props if e.key == key), default)


def _declare_dims(graph: onnx.GraphProto, sizes: SizeReader) -> None:
    with naming(f"the dims of {graph.name!r}"):
        for name, options in _metadata(graph, layout.DIMS, {}).items():
            sizes.declare(name, options)


def _decode_node(
    proto: onnx.NodeProto,
    opsets: Mapping[str, OpSet],
    inputs: list[Any],
    sizes: SizeReader,
    bodies: list[Body],
) -> Node:
    kinds = (
        {SaveNode.kind: SaveNode} if proto.domain == layout.DOMAIN else opsets[proto.domain].nodes
    )
    cls = kinds.get(proto.op_type)
    if cls is None or not cls.is_serializable or (cls.opset is None and cls is not SaveNode):
        raise ModelError(f"{proto.domain} has no such op; {choices(proto.op_type, kinds)}")
    attributes = _attributes(proto)
    predicate = inputs.pop() if attributes.pop(layout.PREDICATED, None) else None
    grouped = _grouped(cls, inputs, attributes.pop(layout.GROUPS, None))
    members = {
        member.name: (
            decode_member(member.type, attributes.pop(member.name), sizes, bodies)
            if member.name in attributes
            else _default(cls, opsets[proto.domain], member.name)
        )
        for member in cls.member_fields
    }
    if attributes:
        raise ModelError(f"it has no member {', '.join(map(repr, attributes))}")
    if not isinstance(proto.name, str):
        raise ModelError("its name is not text")
    sizes.prepare(cls, inputs)
    node = cls(grouped, members, proto.name)
    if predicate is not None:
        sizes.require_known([predicate])
        node.set_predicate(predicate)
    for entry in proto.metadata_props:
        if entry.key == layout.ORIGINS:
            set_origins(node, map(str, json.loads(entry.value)))
    return node


def _grouped(cls: type[Node], inputs: list[Any], counts: onnx.AttributeProto | None) -> list[Any]:
    """An entry for each input field. Without `counts`, each field has one value."""
    groups = [1] * len(inputs) if counts is None else [*counts.ints]
    # An op may have gained optional inputs since the file was saved.
    groups += [0] * (len(cls.input_fields) - len(groups))
    fits = all(
        count == 1 or (count == 0 and field.optional) or (count >= 0 and field.variadic)
        for field, count in zip(cls.input_fields, groups, strict=False)
    )
    if not fits or len(groups) != len(cls.input_fields) or sum(groups) != len(inputs):
        raise ModelError(f"expected the inputs {[field.name for field in cls.input_fields]}")
    return [field.pick(inputs, tuple(groups)) for field in cls.input_fields]


def _default(cls: type[Node], opset: OpSet, member: str) -> object:
    """The default of a member that the op has gained since the file was saved."""
    defaults = opset.member_defaults(cls)
    if member not in defaults:
        raise ModelError(f"member {member!r} is missing")
    return defaults[member]
