"""Turns a function into a standard model, trying the ways to export each node in turn."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

import onnx
from onnx import helper

import nodegen_ops as ops
import nodegen_runtime as rt
from nodegen_runtime.editing import Transaction
from nodegen_runtime.errors import FORMULA_ERRORS
from nodegen_runtime.graph.copying import dims_of
from nodegen_runtime.opsets.instructions import ElementInstruction
from nodegen_runtime.passes.lowering import expand
from nodegen_runtime.sizes.holders import dims_in, same
from nodegen_runtime.tensor import Array
from nodegen_toolkit.copies import bound_weights, private_copy, unused_placeholders
from nodegen_toolkit.onnx.exporting import (
    control,
    guards,
    quantization,
    reductions,
    resizing,
    tensors,
    windows,
)
from nodegen_toolkit.onnx.exporting.context import Context
from nodegen_toolkit.onnx.exporting.formulas import NO_WAY, export_formulas
from nodegen_toolkit.onnx.exporting.graph import (
    FIRST_OPSET,
    SMALL,
    OpsetTooLow,
    Symbol,
    Unsupported,
)
from nodegen_toolkit.onnx.exporting.mappings import export_mapped, in_a_later_opset, mappings_of
from nodegen_toolkit.onnx.problems import Problems
from nodegen_toolkit.onnx.tensors import type_proto

_EXPORTERS = tensors.EXPORTERS | windows.EXPORTERS | quantization.EXPORTERS
_EXPORTERS |= reductions.EXPORTERS | resizing.EXPORTERS | control.EXPORTERS
_MAX_DEPTH = 100


def exporter_of(function: rt.Function, bindings: Mapping[str, Array] | None) -> Exporter:
    """The export in the first opset that has all that it needs."""
    opset = FIRST_OPSET
    while opset <= onnx.defs.onnx_opset_version():
        try:
            return Exporter(function, bindings, opset)
        except OpsetTooLow as error:
            opset = error.opset
    raise rt.ModelError(f"the function needs opset {opset}, which onnx {onnx.__version__} lacks")


class Exporter:
    """One export. Making it raises a ModelError that lists all that cannot be exported."""

    def __init__(
        self, function: rt.Function, bindings: Mapping[str, Array] | None, opset: int
    ) -> None:
        problems = Problems("cannot export the function:")
        inputs = function.inputs | unused_placeholders(function.module)
        weights = bound_weights(function, bindings, rt.ModelError)
        order = [name for name in function.module.placeholders if name not in weights]
        self._inputs = {name: inputs[name] for name in order if name in inputs}
        self._function = function = private_copy(function, weights)
        self._outputs = function.output_values
        others = [node for node in function.effects if not isinstance(node, rt.SaveNode)]
        context = self._context = Context(opset, [*self._inputs, *self._outputs], self._call)
        context.require_opset_for(type.dtype.name for type in (inputs | function.outputs).values())
        for name, placeholder in function.module.placeholders.items():
            context.tensors[placeholder.result] = Symbol(name, placeholder.type.dtype)
        context.checks += function.guards
        guards.note_inputs(context, self._inputs)

        computed = {name: v for name, v in self._outputs.items() if name not in self._inputs}
        for name, value in self._outputs.items():
            if name in self._inputs and value is not function.module.placeholders[name].result:
                problems.add("placeholder", name, "a model cannot both read and write it")
        if not self._outputs:
            problems.add("function", function.name, "it saves nothing, so a model has no output")
        roots = [*(value.node for value in self._outputs.values()), *others, *function.size_finders]
        for node in function.ordered(roots):
            context.label = node.name
            try:
                self._export(node, 0)
            except Unsupported as error:
                problems.add(f"{node.kind} node", node.name, str(error))
                self._define(node.results, [Symbol(v.name, v.dtype) for v in node.results])
        problems.raise_if_any()
        try:
            results = guards.checked(context, [*computed.values()])
        except Unsupported as error:
            raise rt.ModelError(f"cannot export the function: {error}") from None
        self._results = dict(zip(computed, results, strict=True))

    @property
    def constant_bytes(self) -> int:
        """The size of the constants that `model` gives to its `store`."""
        return sum(array.nbytes for array in self._context.constants.values() if array.size > SMALL)

    def model(self, store: Callable[[onnx.TensorProto, Array], None]) -> onnx.ModelProto:
        """Build the model. `store` puts a large constant's data into its tensor, or elsewhere."""
        opset = helper.make_opsetid("", self._context.opset)
        model = onnx.ModelProto(producer_name="nodegen", opset_import=[opset])
        model.ir_version = helper.find_min_ir_version_for([opset])
        model.graph.name = self._function.name
        for name, type in self._inputs.items():
            model.graph.input.add(name=name, type=type_proto(type))
        for name, value in self._outputs.items():
            model.graph.output.add(name=name, type=type_proto(value.type))
        self._context.write(model.graph, self._results, store)
        return model

    def _define(self, values: Sequence[rt.Value], tensors: Sequence[Symbol]) -> None:
        for value, tensor in zip(values, tensors, strict=True):
            self._context.tensors[value] = tensor
            self._context.note_shape(tensor, value.type)

    def _call(
        self, body: rt.Body, arguments: Sequence[Symbol], sizes: Mapping[str, int]
    ) -> list[Symbol]:
        context, function = self._context, private_copy(body.function)
        # If a node needs a size that nothing tells, that node is refused.
        told = {name: context.size(s) for name, s in sizes.items() if context.can_work_out(s)}
        outer = self._function, context.symbols, context.checks
        self._function, context.symbols, context.checks = function, {}, [*function.guards]
        try:
            for name, dim in dims_of(function).items():
                if name in told:
                    size = sizes[name]
                    context.bind_size(dim, told[name], getattr(size, "bounds", (size, size)))
            placeholders = function.module.placeholders
            self._define([placeholders[name].result for name in body.parameters], arguments)
            saved = function.output_values
            values = [saved[name] for name in body.results]
            for node in function.ordered(
                [*(value.node for value in values), *function.size_finders]
            ):
                context.label = node.name
                try:
                    self._export(node, 0)
                except Unsupported as error:
                    place = f"{node.kind} %{node.name} of {function.name!r}"
                    raise Unsupported(f"in {place}, {error}") from None
            return guards.checked(context, values)
        finally:
            self._function, context.symbols, context.checks = outer

    def _export(self, node: rt.Node, depth: int) -> None:
        context = self._context
        if node.has_side_effects:
            raise Unsupported("a model has no side effects")
        if depth > _MAX_DEPTH:
            raise Unsupported("its lowering does not end")
        names = {node.kind, *(value.dtype.name for value in (*node.inputs, *node.results))}
        context.require_opset_for(names)
        reasons, earlier = [], len(context.checks)
        for way in self._ways(node, depth):
            try:
                with guards.recorded(context, node):
                    found = way()
            except (Unsupported, *FORMULA_ERRORS) as error:
                del context.checks[earlier:]
                is_refusal = isinstance(error, Unsupported) or not _varies(node)
                reasons += str(error).split("; ") if is_refusal else [guards.NEEDS_NUMBERS]
            else:
                self._define(node.results, [found] if isinstance(found, Symbol) else found)
                # A pack's lowering or formula may count on whatever its inference decided.
                is_mapped = isinstance(way, partial) and way.func is export_mapped
                guards.note_node(context, node, is_general=is_mapped or node.opset is ops.OPSET)
                return
        told = dict.fromkeys(each for each in reasons if each != NO_WAY)
        raise Unsupported("; ".join(told) or NO_WAY)

    def _ways(self, node: rt.Node, depth: int) -> Iterator[Callable[[], Symbol | Sequence[Symbol]]]:
        context = self._context
        if all(same(value.size, 0) for value in node.results):
            # Runtimes refuse empty tensors in many ops.
            yield lambda: [context.empty(value.type) for value in node.results]
        if isinstance(node, ops.BitCastNode) and node.input.dtype == node.result.dtype:
            # onnxruntime widens the input of one from float16 to float16, and then refuses it.
            yield lambda: context[node.input]
        is_fused = rt.fused_activation(node) is not None
        if is_fused:
            yield lambda: self._through(*self._unfused(node), depth)
        elif type(node) in _EXPORTERS:
            yield partial(_EXPORTERS[type(node)], context, node)
        inputs = [context[value] for value in node.inputs]
        mappings = [] if is_fused or type(node) in _EXPORTERS else mappings_of(type(node))
        yield from (partial(export_mapped, each, context, node, inputs) for each in mappings)
        if node.has_lowering:
            yield lambda: self._through(*self._lowered(node), depth)
        if isinstance(node, ops.ScanNode):
            yield partial(control.scan, context, node)
        if not _has_standard_kernel(node):
            yield partial(export_formulas, context, node, inputs)
        yield from (partial(in_a_later_opset, each, context) for each in mappings)

    def _lowered(self, node: rt.Node) -> tuple[list[rt.Value], list[rt.Node]]:
        # A standard op's lowering asks whether a tensor is empty only to save work.
        with guards.recorded(self._context, node, minds_emptiness=node.opset is not ops.OPSET):
            return expand(self._function, node)

    def _unfused(self, node: rt.Node) -> tuple[list[rt.Value], list[rt.Node]]:
        g, members = ops.GraphBuilder(self._function), node.members
        plain = members | {"fused_activation": "none", "fused_activation_args": ()}
        with Transaction(self._function.module) as transaction:
            sums, *others = g.create(type(node), node.grouped_inputs, plain).results
            result = getattr(g, members["fused_activation"])(
                sums, *members["fused_activation_args"]
            )
        return [result, *others], transaction.added

    def _through(self, values: list[rt.Value], added: list[rt.Node], depth: int) -> list[Symbol]:
        """Export the nodes that stand in for another."""
        # An exporter may leave out a result that nothing reads, so these must be read.
        for value in values:
            self._function.add(ops.ReshapeNode([value], {"shape": value.shape}))
        for node in added:
            try:
                self._export(node, depth + 1)
            except Unsupported as error:
                raise Unsupported(
                    str(error) if depth else f"it needs {node.kind}, and {error}"
                ) from None
        return [self._context[value] for value in values]


def _has_standard_kernel(node: rt.Node) -> bool:
    """Whether it is a standard op with a faster way than its `element`, as ONNX then has too."""
    own = [case.instruction for case in ops.OPSET.cases if case.node is type(node)]
    return any(each and issubclass(each, ElementInstruction) and each.numpy_kernel for each in own)


def _varies(node: rt.Node) -> bool:
    return bool(dims_in([*(v.type for v in node.inputs), *node.members.values()]))
