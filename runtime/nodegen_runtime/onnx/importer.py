"""Turns a standard ONNX model into a module with one function, `main`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import onnx
from onnx import AttributeProto, FunctionProto, NodeProto
from onnx.defs import OpSchema

from nodegen_runtime.errors import ModelError, NodegenError
from nodegen_runtime.graph.module import Module
from nodegen_runtime.graph.node import Value
from nodegen_runtime.onnx import schemas
from nodegen_runtime.onnx.converters import CONVERTERS
from nodegen_runtime.onnx.dialect import STANDARD, Dialect, Direct, domain_of
from nodegen_runtime.onnx.files import MALFORMED, describe
from nodegen_runtime.onnx.inputs import Shapes, fed_inputs, input_shapes
from nodegen_runtime.onnx.known import KnownValues, OpenValueError
from nodegen_runtime.onnx.operator import Converter, Operator
from nodegen_runtime.onnx.tensors import TensorReader, declared_dtype, static_type
from nodegen_runtime.tensor import Array, TensorType

MAX_CALL_DEPTH = 100
MAX_EXPANDED_NODES = 1_000_000


@dataclass
class _Scope:
    """The main graph, or one call of a function. A value is None if it could not be imported."""

    nodes: Iterator[NodeProto]
    versions: dict[str, int]
    values: dict[str, Value | None] = field(default_factory=dict)
    attributes: Mapping[str, AttributeProto] = field(default_factory=dict)
    absent: frozenset[str] = frozenset()
    caller: NodeProto | None = None
    returns: Sequence[str] = ()


class Importer:
    """One import. It goes on after a problem, so that its error can list them all."""

    def __init__(
        self,
        dialect: Dialect,
        model: onnx.ModelProto,
        reader: TensorReader,
        feeds: Mapping[str, Array] | None = None,
    ) -> None:
        self._dialect, self._model, self._reader = dialect, model, reader
        self._feeds = feeds or {}
        self._module = Module()
        self._function = self._module.create_function("main")
        for opset in dialect.opsets.values():
            self._function.attach(opset)
        # A pack may give a standard op's name another meaning, so its builder will not do.
        self._g = dialect.opsets.get(STANDARD, dialect.opset).builder(self._function)
        self.known = KnownValues(self._function, self._feeds)
        self._locals = {(domain_of(f.domain), f.name, f.overload): f for f in model.functions}
        self._stack = [_Scope(iter(model.graph.node), _versions(model))]
        self._declared = {i.name: i.type for i in (*model.graph.value_info, *model.graph.output)}
        self._problems: dict[tuple[str, str], list[str]] = {}
        self._stand_ins: set[str] = set()
        self._expanded = 0

    def run(self, shapes: Shapes) -> Module:
        graph = self._model.graph
        inputs = {info.name: info for info in fed_inputs(graph)}
        inputs.update((info.name, info) for info in graph.input if info.name in self._feeds)
        self._add_initializers()
        self._add_inputs(list(inputs.values()), shapes)
        self._add_nodes()
        self._add_outputs()
        self._raise_problems()
        self._prune()
        return self._module

    def check(self) -> None:
        """Raise for what is unsupported whatever the shapes of the inputs are."""
        self._add_initializers()
        for info in fed_inputs(self._model.graph):
            self._stack[0].values[info.name] = None
            with self._noting("input", info.name):
                declared_dtype(info.type)
        self._add_nodes()
        self._add_outputs()
        self._raise_problems()

    @contextmanager
    def _noting(self, subject: str, name: str) -> Iterator[None]:
        try:
            yield
        except (*MALFORMED, MemoryError) as error:
            if not (isinstance(error, OpenValueError) and self._stand_ins & {*error.names}):
                self._problems.setdefault((subject, describe(error)), []).append(name)

    def _raise_problems(self) -> None:
        lines = []
        for (subject, problem), names in self._problems.items():
            more = f" and {len(names) - 1} more" if len(names) > 1 else ""
            lines.append(f"{subject} {names[0]!r}{more}: {problem}".replace("\n", "\n  "))
        if lines:
            raise ModelError("\n  ".join(["cannot import the model:", *lines]))

    def _add_initializers(self) -> None:
        graph, values = self._model.graph, self._stack[0].values
        sparse = [(each.values.name, each) for each in graph.sparse_initializer]
        for name, tensor in (*((each.name, each) for each in graph.initializer), *sparse):
            values[name] = None
            with self._noting("initializer", name):
                array = self._reader.initializer(name, tensor)
                values[name] = self._module.create_constant(name, array, copy=False)

    def _add_inputs(self, inputs: list[onnx.ValueInfoProto], shapes: Shapes) -> None:
        values, dtypes = self._stack[0].values, {}
        for info in inputs:
            values[info.name] = None
            with self._noting("input", info.name):
                dtypes[info.name] = declared_dtype(info.type)
        try:
            found = input_shapes([info for info in inputs if info.name in dtypes], shapes)
        except ModelError:
            # No shape would help a model that is unsupported.
            self._add_nodes()
            self._raise_problems()
            raise
        for name, dtype in dtypes.items():
            values[name] = self._module.create_placeholder(name, dtype, found[name])

    def _add_nodes(self) -> None:
        stack = self._stack
        while True:
            scope = stack[-1]
            node = next(scope.nodes, None)
            if node is not None:
                self._add_node(scope, node)
            elif scope.caller is None:
                return
            else:
                with self._noting(self._subject(scope.caller), _name(scope.caller)):
                    stack.pop()
                    results = [self._lookup(scope, name) for name in scope.returns]
                    stack[-1].values.update(zip(scope.caller.output, results, strict=False))

    def _subject(self, node: NodeProto) -> str:
        op = f"{node.domain}.{node.op_type}" if domain_of(node.domain) else node.op_type
        caller = self._stack[1].caller if len(self._stack) > 1 else None
        return f"{op} in {caller.op_type}" if caller and caller is not node else f"{op} node"

    def _lookup(self, scope: _Scope, name: str) -> Value | None:
        if name not in scope.values:
            raise ModelError(f"nothing before it defines {name!r}")
        value = scope.values[name]
        return value and self.known.current(value)

    def _add_node(self, scope: _Scope, node: NodeProto) -> None:
        outermost = self._stack[1].caller if len(self._stack) > 1 else None
        if scope.caller is not None:
            node = _bind(node, scope)
        results: Sequence[Value | None] = ()
        with self._noting(self._subject(node), _name(outermost or node)):
            results = self._convert(scope, node)
        if self._expanded > MAX_EXPANDED_NODES or len(self._stack) > MAX_CALL_DEPTH:
            raise ModelError(
                f"function {node.op_type!r} expands past the limit of {MAX_CALL_DEPTH} nested "
                f"calls or {MAX_EXPANDED_NODES} nodes"
            )
        if not results and scope is self._stack[-1] and self._problems:
            results = self._stand_ins_for(scope, node)
        scope.values.update(dict.fromkeys(node.output))
        scope.values.update(zip(node.output, results, strict=False))

    def _convert(self, scope: _Scope, node: NodeProto) -> Sequence[Value | None]:
        """The node's outputs. None yet if it calls a function or lacks one of its inputs."""
        domain = domain_of(node.domain)
        if domain not in scope.versions:
            raise ModelError(f"the model imports no opset of domain {domain!r}")
        version = scope.versions[domain]
        schema = schemas.find_schema(domain, node.op_type, version)
        local = self._locals.get((domain, node.op_type, node.overload))
        attributes = {attribute.name: attribute for attribute in node.attribute}
        converter = self._converter(domain, node.op_type, version, schema, local)
        if schema and not local:
            schemas.check_node(schema, node, attributes)
        elif isinstance(converter, Direct) and (extra := {*attributes} - {*converter.sources}):
            raise schemas.unsupported_attributes(list(extra))
        inputs = [self._lookup(scope, name) if name else None for name in node.input]
        if local and not converter:
            self._call(local, node, inputs, {a.name: a for a in local.attribute_proto})
            return ()
        if any(name and value is None for name, value in zip(node.input, inputs, strict=True)):
            return ()
        if converter:
            op = Operator(
                node, attributes, inputs, version, schema, self._function, self.known, self._reader
            )
            results = converter(self._g, op)
            if results is not None:
                return _checked(op, [results] if isinstance(results, Value) else results)
        if schema is None or not schemas.has_body(schema):
            raise ModelError("this form of the op is not supported")
        defaults = {name: each.default_value for name, each in schema.attributes.items()}
        self._call(schemas.function_body(schema, version, node, inputs), node, inputs, defaults)
        return ()

    def _converter(
        self,
        domain: str,
        op: str,
        version: int,
        schema: OpSchema | None,
        local: FunctionProto | None,
    ) -> Converter | None:
        """None stands for a function body."""
        if not domain:
            schemas.check_version(op, schema, version)
        if direct := self._dialect.direct(domain, op, version):
            return direct
        if local:
            return None
        key = f"{domain}.{op}" if domain else op
        if key in CONVERTERS and STANDARD in self._dialect.opsets and (schema or domain):
            return CONVERTERS[key]
        if schemas.has_body(schema):
            return None
        if schema:
            raise ModelError("the op is not supported")
        if domain:
            raise ModelError("the op is not supported; load it with a pack that maps it")
        raise ModelError(f"the op is not supported: opset {version} does not define it")

    def _call(
        self,
        body: FunctionProto,
        node: NodeProto,
        inputs: list[Value | None],
        defaults: dict[str, AttributeProto],
    ) -> None:
        if extra := {a.name for a in node.attribute} - {*body.attribute, *defaults}:
            raise schemas.unsupported_attributes(list(extra))
        if len(inputs) > len(body.input) or any(node.output[len(body.output) :]):
            raise ModelError(f"expected {len(body.input)} inputs and {len(body.output)} outputs")
        given = zip(body.input, node.input, inputs, strict=False)
        values = {formal: value for formal, actual, value in given if actual}
        attributes = {name: each for name, each in defaults.items() if each.type}
        attributes.update((each.name, each) for each in node.attribute)
        wanted = zip(body.output, node.output, strict=False)
        self._expanded += len(body.node) + 1
        self._stack.append(
            _Scope(
                iter(body.node),
                self._stack[-1].versions | _versions(body),
                {"": None, **values},
                attributes,
                frozenset(body.input).difference(values),
                node,
                [formal if actual else "" for formal, actual in wanted],
            )
        )

    def _stand_ins_for(self, scope: _Scope, node: NodeProto) -> list[Value | None]:
        """Placeholders for the outputs of a refused node, where their types can be found."""
        domain = domain_of(node.domain)
        inputs = [scope.values.get(name) for name in node.input]
        results: list[Value | None] = []
        try:
            schema = schemas.find_schema(domain, node.op_type, scope.versions.get(domain, 0))
            complete = all(v or not name for name, v in zip(node.input, inputs, strict=True))
            types = schemas.inferred_types(schema, node, inputs) if schema and complete else {}
            for name in node.output:
                type = types.get(name)
                if type is None and scope.caller is None and name in self._declared:
                    type = static_type(self._declared[name])
                results.append(type and self._stand_in(type))
        except (NodegenError, TypeError):
            return []
        return results

    def _stand_in(self, type: TensorType) -> Value:
        name = f"<refused {len(self._stand_ins)}>"
        self._stand_ins.add(name)
        return self._module.create_placeholder(name, *type)

    def _add_outputs(self) -> None:
        for name, info in {info.name: info for info in self._model.graph.output}.items():
            with self._noting("output", name):
                value = self._lookup(self._stack[0], name)
                is_typed = info.type.WhichOneof("value") not in (None, "tensor_type")
                if is_typed or info.type.tensor_type.elem_type:
                    dtype = declared_dtype(info.type)
                    if value and value.dtype != dtype:
                        raise ModelError(f"declared as {dtype.name}, but is {value.type}")
                if value:
                    self._g.save(name, value)

    def _prune(self) -> None:
        """Drop the shape arithmetic that was folded, and whatever else no output needs."""
        function = self._function
        function.journal = None
        for node in reversed(function.nodes):
            if not node.has_side_effects and not any(value.uses for value in node.results):
                function.erase(node)
        for constant in list(self._module.constants.values()):
            if not constant.result.uses:
                self._module.erase_constant(constant)


def _versions(proto: onnx.ModelProto | FunctionProto) -> dict[str, int]:
    return {domain_of(entry.domain): entry.version for entry in proto.opset_import}


def _name(node: NodeProto) -> str:
    return node.name or next(iter(node.output), "")


def _bind(node: NodeProto, scope: _Scope) -> NodeProto:
    """A node of a function body with the attributes and the absent inputs of one call."""
    if scope.absent.isdisjoint(node.input) and not any(a.ref_attr_name for a in node.attribute):
        return node
    bound = NodeProto()
    bound.CopyFrom(node)
    bound.input[:] = ["" if name in scope.absent else name for name in node.input]
    del bound.attribute[:]
    for each in node.attribute:
        actual = scope.attributes.get(each.ref_attr_name) if each.ref_attr_name else each
        if actual is not None:
            bound.attribute.append(actual)
            bound.attribute[-1].name = each.name
    return bound


def _checked(op: Operator, results: Sequence[Value | None]) -> Sequence[Value | None]:
    if op.unread:
        raise schemas.unsupported_attributes(list(op.unread))
    for index, name in enumerate(op.outputs):
        if name and (index >= len(results) or results[index] is None):
            raise ModelError(f"output {index} is not supported")
    return results
