"""Turns a function into a standard model, trying the ways to export each node in turn."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial

import numpy as np
import onnx
from onnx import helper

import nodegen_ops as ops
import nodegen_runtime as rt
from nodegen_runtime.editing import Transaction
from nodegen_runtime.opdef import NARROW, Array
from nodegen_runtime.tooling import FORMULA_ERRORS, bodies_in, dims_in, dims_of, expand
from nodegen_toolkit.copies import bound_weights, private_copy, unused_placeholders
from nodegen_toolkit.onnx.exporting import control, quantization, searching, tensors, windows
from nodegen_toolkit.onnx.exporting.context import Context
from nodegen_toolkit.onnx.exporting.formulas import NO_WAY, export_formulas
from nodegen_toolkit.onnx.exporting.graph import Tensor, Unsupported
from nodegen_toolkit.onnx.exporting.mappings import export_mapped, mappings_of
from nodegen_toolkit.onnx.problems import Problems
from nodegen_toolkit.onnx.tensors import type_proto

_EXPORTERS = tensors.EXPORTERS | windows.EXPORTERS | quantization.EXPORTERS
_EXPORTERS |= searching.EXPORTERS | control.EXPORTERS
_OPSET = 20
"""From 21 on, onnxruntime 1.32 fails to optimize some int8 models. Older ones lack Gelu."""
_LATER_OPSETS = {
    **dict.fromkeys(["QuantizeBlocks", "DequantizeBlocks", "int16", "uint16", *NARROW.names], 21),
    **{"float4_e2m1fn": 23, "float8_e8m0fnu": 24, "int2": 25, "uint2": 25, "BitCast": 26},
}
"""The element types and ops that need a later one."""
_MAX_DEPTH = 100
_NEEDS_NUMBERS = "it can only be exported with sizes that do not vary"


class Exporter:
    """One export. Making it raises a ModelError that lists all that cannot be exported."""

    def __init__(self, function: rt.Function, bindings: Mapping[str, Array] | None) -> None:
        problems = Problems("cannot export the function:")
        inputs = function.inputs | unused_placeholders(function.module)
        weights = bound_weights(function, bindings, rt.ModelError)
        order = [name for name in function.module.placeholders if name not in weights]
        self._inputs = {name: inputs[name] for name in order if name in inputs}
        self._function = private_copy(function, weights)
        self._outputs = self._function.output_values
        others = [node for node in self._function.effects if not isinstance(node, rt.SaveNode)]
        nodes = self._function.ordered([*(value.node for value in self._outputs.values()), *others])
        reserved = [*self._inputs, *self._outputs]
        self._context = Context(_opset_for(self._function), reserved, self._call)
        for name, placeholder in self._function.module.placeholders.items():
            self._context.tensors[placeholder.result] = Tensor(name, placeholder.type.dtype)
        for name, type in self._inputs.items():
            self._context.note_shape(Tensor(name, type.dtype), type)

        for name in self._inputs:
            if name in self._outputs:
                problems.add("placeholder", name, "a model cannot both read and write it")
        if not self._outputs:
            problems.add("function", function.name, "it saves nothing, so a model has no output")
        for node in nodes:
            self._context.label = node.name
            try:
                self._export(node, 0)
            except Unsupported as error:
                problems.add(f"{node.kind} node", node.name, str(error))
                self._define(node.results, [Tensor(v.name, v.dtype) for v in node.results])
        problems.raise_if_any()
        self._results = {name: self._context[value] for name, value in self._outputs.items()}

    @property
    def constant_bytes(self) -> int:
        return sum(array.nbytes for array in self._context.constants.values())

    def model(self, store: Callable[[onnx.TensorProto, Array], None]) -> onnx.ModelProto:
        """`store` puts a constant's data into its tensor, or somewhere else."""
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

    def _define(self, values: Sequence[rt.Value], tensors: Sequence[Tensor]) -> None:
        for value, tensor in zip(values, tensors, strict=True):
            self._context.tensors[value] = tensor
            self._context.note_shape(tensor, value.type)

    def _call(self, body: rt.Body, arguments: Sequence[Tensor]) -> list[Tensor]:
        context, function = self._context, private_copy(body.function)
        dims, told = dims_of(function), {}
        for name, size in body.outer_sizes.items():
            # If a node needs a size that nothing tells, that node is refused.
            with suppress(Unsupported):
                if atom := dims[name].atom:
                    told[atom] = context.size(size)
        outer = self._function, context.told
        self._function, context.told = function, told
        try:
            placeholders = function.module.placeholders
            self._define([placeholders[name].result for name in body.parameters], arguments)
            saved = function.output_values
            values = [saved[name] for name in body.results]
            for node in function.ordered(value.node for value in values):
                context.label = node.name
                try:
                    self._export(node, 0)
                except Unsupported as error:
                    place = f"{node.kind} %{node.name} of {function.name!r}"
                    raise Unsupported(f"in {place}, {error}") from None
            return [context[value] for value in values]
        finally:
            self._function, context.told = outer

    def _export(self, node: rt.Node, depth: int) -> None:
        if node.has_side_effects:
            raise Unsupported("a model has no side effects")
        if depth > _MAX_DEPTH:
            raise Unsupported("its lowering does not end")
        reasons = []
        for way in self._ways(node, depth):
            try:
                found = way()
            except (Unsupported, *FORMULA_ERRORS) as error:
                is_refusal = isinstance(error, Unsupported) or not _varies(node)
                reasons += str(error).split("; ") if is_refusal else [_NEEDS_NUMBERS]
            else:
                self._define(node.results, [found] if isinstance(found, Tensor) else found)
                return
        told = dict.fromkeys(each for each in reasons if each != NO_WAY)
        raise Unsupported("; ".join(told) or NO_WAY)

    def _ways(self, node: rt.Node, depth: int) -> Iterator[Callable[[], Tensor | Sequence[Tensor]]]:
        context = self._context
        if not any(value.size for value in node.results):
            # Runtimes refuse empty tensors in many ops.
            yield lambda: [context.constant(np.zeros(v.shape, v.dtype)) for v in node.results]
        if rt.fused_activation(node) is not None:
            yield lambda: self._through(*self._unfused(node), depth)
            return
        if type(node) in _EXPORTERS:
            yield partial(_EXPORTERS[type(node)], context, node)
        inputs = [context[value] for value in node.inputs]
        for mapping in () if type(node) in _EXPORTERS else mappings_of(type(node)):
            yield partial(export_mapped, mapping, context, node, inputs)
        if node.has_lowering:
            yield lambda: self._through(*expand(self._function, node), depth)
        yield partial(export_formulas, context, node, inputs)

    def _unfused(self, node: rt.Node) -> tuple[list[rt.Value], list[rt.Node]]:
        g, members = ops.GraphBuilder(self._function), node.members
        plain = members | {"fused_activation": "none", "fused_activation_args": ()}
        with Transaction(self._function.module) as transaction:
            (sums,) = g.create(type(node), node.grouped_inputs, plain).results
            result = getattr(g, members["fused_activation"])(
                sums, *members["fused_activation_args"]
            )
        return [result], transaction.added

    def _through(self, values: list[rt.Value], added: list[rt.Node], depth: int) -> list[Tensor]:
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


def _varies(node: rt.Node) -> bool:
    return bool(dims_in([*(v.type for v in node.inputs), *node.members.values()]))


def _opset_for(function: rt.Function) -> int:
    nodes = function.nodes
    nodes += [node for body in bodies_in(nodes) for node in body.function.nodes]
    names = {node.kind for node in nodes}
    names |= {v.dtype.name for node in nodes for v in (*node.inputs, *node.results)}
    opset = max(_LATER_OPSETS.get(name, _OPSET) for name in {"", *names})
    if opset > onnx.defs.onnx_opset_version():
        raise rt.ModelError(
            f"the function needs opset {opset}, which onnx {onnx.__version__} lacks"
        )
    return opset
