"""Turns a standard ONNX model into a module with one function, `main`."""

from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from typing import TypeAlias

import onnx
from onnx import NodeProto
from onnx.defs import OpSchema

from nodegen_runtime import Dim, ModelError, Module, Node, NodegenError, Value, editing, set_origins
from nodegen_runtime.errors import choices
from nodegen_runtime.names import Names
from nodegen_runtime.sizes.guards import Building, Recording
from nodegen_runtime.sizes.holders import dims_in
from nodegen_runtime.tensor import Array
from nodegen_toolkit.onnx import precision, schemas
from nodegen_toolkit.onnx.control import CONTROL
from nodegen_toolkit.onnx.converters import CONVERTERS
from nodegen_toolkit.onnx.converters.sequences import SEQUENCE_OPS
from nodegen_toolkit.onnx.dialect import STANDARD, Dialect, Direct, domain_of
from nodegen_toolkit.onnx.finding import SizeFinder
from nodegen_toolkit.onnx.guessing import Guesses, with_examples
from nodegen_toolkit.onnx.inputs import Shapes, fed_inputs, input_shapes
from nodegen_toolkit.onnx.known import KnownValues
from nodegen_toolkit.onnx.operator import Converter, Operator
from nodegen_toolkit.onnx.order import ordered
from nodegen_toolkit.onnx.problems import Problems
from nodegen_toolkit.onnx.randomness import RANDOM_STATE, RandomState, first_state
from nodegen_toolkit.onnx.scope import Scope, versions_of
from nodegen_toolkit.onnx.sequences import Operand
from nodegen_toolkit.onnx.subgraphs import Inlining, Subgraph
from nodegen_toolkit.onnx.tensors import TensorReader, declared_dtype, static_type

MAX_DEPTH = 100
MAX_INLINED_NODES = 500_000

Results: TypeAlias = Sequence[Operand | None]
Task: TypeAlias = Generator[tuple[Scope, NodeProto], Results, Results]
"""Yields each scope to inline, with the node that calls for it, and is sent its results."""
InitializerMaker: TypeAlias = Callable[[Module, onnx.GraphProto, str, Array], Value]
"""Gives the value that stands for a graph's initializer, from its name and its data."""


def as_constant(module: Module, graph: onnx.GraphProto, name: str, array: Array) -> Value:
    return module.create_constant(name, array, copy=False)


class Importer:
    """One import. It goes on after a problem, so that its error can list them all.

    `feeds` give shapes, examples of sizes, and the values that no program can leave open. If
    `is_static`, they also give the values that decide sizes.
    """

    def __init__(
        self,
        dialect: Dialect,
        model: onnx.ModelProto,
        reader: TensorReader,
        feeds: Mapping[str, Array] | None = None,
        *,
        is_static: bool = True,
        store: InitializerMaker = as_constant,
    ) -> None:
        self._dialect, self._model, self._graph, self._reader = dialect, model, model.graph, reader
        self._feeds, self._is_static, self._store = feeds or {}, is_static, store
        inputs = fed_inputs(model.graph)
        self._is_fed = feeds is not None and all(info.name in feeds for info in inputs)
        self._locals = {(domain_of(f.domain), f.name, f.overload): f for f in model.functions}
        self._declared = {i.name: i.type for i in (*model.graph.value_info, *model.graph.output)}
        self._guesses = Guesses()

    def _start(self) -> None:
        """Begin an attempt, with an empty module."""
        dialect, model = self._dialect, self._model
        self._module = Module()
        self._function = self._module.create_function("main")
        for opset in dialect.opsets.values():
            self._function.attach(opset)
        # A pack may give a standard op's name another meaning, so its builder will not do.
        self._g = dialect.opsets.get(STANDARD, dialect.opset).builder(self._function)
        example = {RANDOM_STATE: first_state(0), **self._feeds} if self._is_fed else None
        finder = SizeFinder(self._function, example, self._guesses.examples)
        self.known = KnownValues(self._function, self._feeds, finder, is_static=self._is_static)
        self.random = RandomState(self._function)
        self._main = Scope(
            model.graph.node, versions_of(model), returns=[info.name for info in model.graph.output]
        )
        self._problems = Problems("cannot import the model:")
        self._names: dict[Node, str] = {}

    def run(self, shapes: Shapes) -> Module:
        inputs = {info.name: info for info in fed_inputs(self._graph)}
        inputs.update((info.name, info) for info in self._graph.input if info.name in self._feeds)
        if self._feeds:
            if unknown := [name for name in self._feeds if name not in inputs]:
                raise ModelError(f"no input is named {unknown[0]!r}; {choices(unknown[0], inputs)}")
            if self._is_static:
                shapes = {**shapes, **{name: array.shape for name, array in self._feeds.items()}}
        try:
            found = input_shapes(
                [i for i in inputs.values() if i.type.HasField("tensor_type")], shapes
            )
        except ModelError:
            # No shape would help a model that is unsupported, so that is said first.
            self.check()
            raise
        self._add_graph_with_guesses(list(inputs.values()), found)
        # This drops the shape arithmetic that was folded, and whatever else no output needs.
        constants = self._module.constants.values()
        editing.erase_dead(self._function, [*constants, *self._function.nodes])
        self._rename()
        return self._module

    def check(self) -> None:
        """Raise for what is unsupported whatever the shapes of the inputs are."""
        self._start()
        with Recording():
            self._add_graph(fed_inputs(self._graph), {})
        self._problems.raise_if_any()

    def _add_graph_with_guesses(
        self, inputs: list[onnx.ValueInfoProto], shapes: Mapping[str, Sequence[int]]
    ) -> None:
        """Try other examples for the Dims that have no real ones, until the ops accept them."""
        dims = () if self._is_fed else dims_in(map(tuple, shapes.values())).values()
        usual = {d.name for d in dims if d.example == Dim(d.name, d.max, min=d.min).example}
        guesses, first = self._guesses, None
        while True:
            self._start()
            # With feeds there can be another import, and more guards tell sooner when it is due.
            with Recording() if self._is_fed else Building() as recording:
                change = partial(with_examples, examples=guesses.examples)
                self._add_graph(
                    inputs, {name: [*map(change, each)] for name, each in shapes.items()}
                )
            refusal, first = self._problems.refusal, first or self._problems
            if not refusal or not guesses.revise(refusal, usual | self.known.finder.guessed):
                break
        (first if refusal else self._problems).raise_if_any()
        self._function.guards.update(recording.guards)
        self.random.save()

    def _add_graph(
        self, inputs: list[onnx.ValueInfoProto], shapes: Mapping[str, Sequence[int]]
    ) -> None:
        values = self._main.values
        self._add_initializers(self._graph, self._main)
        for info in inputs:
            name = info.name
            values[name] = None
            with self._problems.noting("input", name):
                dtype = declared_dtype(info.type)
                if name in shapes:
                    values[name] = self._module.create_placeholder(name, dtype, shapes[name])
        self.known.finder.start()
        self._add_nodes()
        for name, info in {info.name: info for info in self._graph.output}.items():
            with self._problems.noting("output", name):
                self._add_output(info)

    def _add_initializers(self, graph: onnx.GraphProto, scope: Scope) -> None:
        sparse = [(each.values.name, each) for each in graph.sparse_initializer]
        for name, tensor in (*((each.name, each) for each in graph.initializer), *sparse):
            scope.values[name] = None
            if name not in scope.used:
                continue
            with self._problems.noting("initializer", name):
                is_main, reader = scope is self._main, self._reader
                array = reader.initializer(name, tensor) if is_main else reader.read(tensor)
                scope.values[name] = self._store(self._module, graph, name, array)

    def _add_output(self, info: onnx.ValueInfoProto) -> None:
        value = self._lookup(self._main, info.name)
        if not isinstance(value, Value | None):
            raise ModelError("a sequence is not supported as an output")
        is_other = info.type.WhichOneof("value") not in (None, "tensor_type")
        if is_other or info.type.tensor_type.elem_type:
            dtype = declared_dtype(info.type)
            if value and value.dtype != dtype:
                raise ModelError(f"declared as {dtype.name}, but is {value.type}")
        if value:
            self._g.save(info.name, value)

    def _add_nodes(self) -> None:
        """Run the scopes from a stack, so that nesting needs no recursion."""
        stack: list[tuple[Task, NodeProto | None]] = [(self._walk(self._main, None), None)]
        results: Results | None = None
        inlined = 0
        try:
            while stack:
                task, outermost = stack[-1]
                try:
                    scope, caller = next(task) if results is None else task.send(results)
                except StopIteration as stop:
                    stack.pop()
                    results = stop.value
                    continue
                inlined += len(scope.nodes) + 1
                if inlined > MAX_INLINED_NODES or len(stack) > MAX_DEPTH:
                    raise ModelError(
                        f"{caller.op_type} expands past the limit of {MAX_DEPTH} nested calls or "
                        f"{MAX_INLINED_NODES} nodes"
                    )
                stack.append((self._walk(scope, outermost or caller), outermost or caller))
                results = None
        finally:
            # A task waits inside `with` blocks, which must end now and not when it is collected.
            for task, _ in reversed(stack):
                task.close()

    def _walk(self, scope: Scope, outermost: NodeProto | None) -> Task:
        """Import a scope's nodes. Problems are reported under the main graph's `outermost`."""
        for node in ordered(scope.nodes, scope.values):
            if node.op_type == "Constant" and scope.used.isdisjoint(node.output):
                continue
            op = f"{node.domain}.{node.op_type}" if domain_of(node.domain) else node.op_type
            subject = f"{op} in {outermost.op_type} node" if outermost else f"{op} node"
            results: Results | None = None
            recording = nullcontext() if outermost else editing.Transaction(self._module)
            noting = self._problems.noting(subject, _name(outermost or node))
            with recording as transaction, noting, self.known.finder.for_node():
                results = yield from self._convert(scope, scope.bind(node))
                results = [self.known.simplified(v) if isinstance(v, Value) else v for v in results]
            if transaction is not None:
                for added in transaction.added:
                    set_origins(added, [str(_name(node))])
            if results and isinstance(results[0], Value) and node.name and not outermost:
                self._names.setdefault(results[0].node, str(node.name))
            if not results and self._problems and not self._problems.is_trial:
                results = self._dummy_outputs(scope, node)
            scope.values.update(dict.fromkeys(node.output))
            scope.values.update(zip(node.output, results or (), strict=False))
        if outermost:
            with self._problems.noting(f"{outermost.op_type} node", _name(outermost)):
                return [self._lookup(scope, name) for name in scope.returns]
        return ()

    def _lookup(self, scope: Scope, name: str) -> Operand | None:
        if name and name not in scope.values:
            raise ModelError(f"nothing defines {name!r}")
        value = scope.values[name] if name else None
        return self.known.current(value) if isinstance(value, Value) else value

    def _convert(self, scope: Scope, node: NodeProto) -> Task:
        """The node's outputs, or none if one of its inputs could not be imported."""
        domain = domain_of(node.domain)
        if domain not in scope.versions:
            raise ModelError(f"the model imports no opset of domain {domain!r}")
        version = scope.versions[domain]
        schema = schemas.find_schema(domain, node.op_type, version)
        local = self._locals.get((domain, node.op_type, node.overload))
        if local and not self._dialect.direct(domain, node.op_type, version):
            inputs = [self._lookup(scope, name) for name in node.input]
            defaults = {each.name: each for each in local.attribute_proto}
            return (yield scope.call(local, node, inputs, defaults), node)
        converters = self._converters(node, version, schema)
        inputs = [self._lookup(scope, name) for name in node.input]
        if any(name and value is None for name, value in zip(node.input, inputs, strict=True)):
            return ()
        context = self._module, self.known, self._reader, self.random, self._problems
        op = Operator(node, inputs, version, schema, *context)
        takes_tensors = all(isinstance(each, Value | None) for each in inputs)
        for converter in converters if takes_tensors else ():
            if (results := self._apply(converter, op)) is not None:
                return _checked(op, results)
        if not domain and node.op_type in SEQUENCE_OPS:
            return _checked(op, [SEQUENCE_OPS[node.op_type](self._g, op)])
        if not domain and node.op_type in CONTROL:
            steps = CONTROL[node.op_type](self._g, op)
            inlined = yield from self._inline(scope, node, steps)
            return inlined and _checked(op, inlined)
        if schema is None or not schemas.has_body(schema) or not takes_tensors:
            raise ModelError("this form of the op is not supported")
        wide = precision.widen(self._g, op, precision.BODY_TYPE)
        body = schemas.function_body(schema, version, node, wide)
        defaults = {name: each.default_value for name, each in schema.attributes.items()}
        expanded = yield scope.call(body, node, wide, defaults), node
        return precision.narrow(
            self._g, op, [v if isinstance(v, Value) else None for v in expanded]
        )

    def _apply(self, converter: Converter, op: Operator) -> Sequence[Value | None] | None:
        dtype = None if isinstance(converter, Direct) else precision.converter_type(op)
        wide = op if dtype is None else op.with_inputs(precision.widen(self._g, op, dtype))
        outputs = converter(self._g, wide)
        if outputs is None:
            return None
        results = [outputs] if isinstance(outputs, Value) else outputs
        return results if dtype is None else precision.narrow(self._g, op, results)

    def _converters(
        self, node: NodeProto, version: int, schema: OpSchema | None
    ) -> list[Converter]:
        """The converters to try, in order. Raises for a node that no inputs could make valid."""
        domain, op = domain_of(node.domain), node.op_type
        key, direct = f"{domain}.{op}" if domain else op, self._dialect.direct(domain, op, version)
        if not domain:
            schemas.check_version(op, schema, version)
            if schema and not (direct and direct.is_from_pack):
                schemas.check_known(schema)
        found: list[Converter] = [direct] if direct else []
        is_standard = STANDARD in self._dialect.opsets and (schema or domain)
        if is_standard and key in CONVERTERS and not (direct and direct.is_from_pack):
            found.insert(0, CONVERTERS[key])
        is_special = key in CONTROL or key in SEQUENCE_OPS
        if not found and not (is_standard and (is_special or schemas.has_body(schema))):
            hint = "; load it with a pack that maps it" if domain else f" in opset {version}"
            raise ModelError(f"the op is not supported{'' if schema else hint}")
        if schema:
            schemas.check_node(schema, node)
        elif direct and (extra := {each.name for each in node.attribute} - {*direct.sources}):
            raise schemas.unsupported_attributes(list(extra))
        elif not direct:
            schemas.check_microsoft_inputs(node)
        return found

    def _inline(self, scope: Scope, node: NodeProto, steps: Inlining) -> Task:
        try:
            subgraph = next(steps)
            while True:
                inner = scope.nested(subgraph.graph, subgraph.inputs)
                outer = self._problems
                self._problems = outer if subgraph.trial is None else subgraph.trial
                if subgraph.replace:
                    self._replace_outer_values(inner, subgraph, node)
                self._add_initializers(subgraph.graph, inner)
                results = yield inner, node
                self._problems = outer
                values = [value for value in results if value] if all(results) else []
                if not values and subgraph.trial is None:
                    return ()
                subgraph = steps.send(values)
        except StopIteration as stop:
            return list(stop.value)
        finally:
            steps.close()

    def _replace_outer_values(self, scope: Scope, subgraph: Subgraph, caller: NodeProto) -> None:
        outer = scope.used - {info.name for info in subgraph.graph.input}
        for name in sorted(outer & scope.values.keys()):
            if subgraph.replace and isinstance(value := self._lookup(scope, name), Value):
                scope.values[name] = None
                noting = self._problems.noting(f"{caller.op_type} node", _name(caller))
                with noting, self.known.finder.for_node():
                    scope.values[name] = subgraph.replace(value)

    def _dummy_outputs(self, scope: Scope, node: NodeProto) -> Results:
        """Values for the outputs of a refused node, where their types can be found."""
        domain, operands = domain_of(node.domain), map(scope.values.get, node.input)
        inputs = [each if isinstance(each, Value) else None for each in operands]
        try:
            schema = schemas.find_schema(domain, node.op_type, scope.versions.get(domain, 0))
            complete = all(v or not name for name, v in zip(node.input, inputs, strict=True))
            types = schemas.inferred_types(schema, node, inputs) if schema and complete else {}
            for name in node.output:
                if not types.get(name) and scope is self._main and name in self._declared:
                    types[name] = static_type(self._declared[name])
        except (NodegenError, TypeError):
            return ()
        found = [types.get(name) for name in node.output]
        return [type and self._problems.dummy_output(self._module, type) for type in found]

    def _rename(self) -> None:
        """Give the model's names to the nodes that yield its values, for profiles and errors."""
        names = Names()
        for node in self._function.nodes:
            node.name = names.unique(self._names.get(node, node.name))


def _name(node: NodeProto) -> str:
    return node.name or next(iter(node.output), "")


def _checked(op: Operator, results: Results) -> Results:
    if op.unread:
        raise schemas.unsupported_attributes(list(op.unread))
    for index, name in enumerate(op.outputs):
        if name and (index >= len(results) or results[index] is None):
            raise ModelError(f"output {index} is not supported")
    return results
