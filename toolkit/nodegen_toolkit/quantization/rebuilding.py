"""Builds the nodes of a prepared function again, between Quantize and Dequantize nodes."""

from collections.abc import Mapping

import numpy as np

import nodegen_ops as ops
import nodegen_runtime as rt
from nodegen_runtime.graph.storage import payload
from nodegen_runtime.tensor import Array
from nodegen_toolkit.quantization import weights
from nodegen_toolkit.quantization.layers import as_layer
from nodegen_toolkit.quantization.options import Options
from nodegen_toolkit.quantization.plan import Plan, Product
from nodegen_toolkit.quantization.scales import INT8, Scaling

Copies = dict[rt.Value, rt.Value]
"""For each value of the prepared function, the one that stands for it in another."""


def copied(target: rt.Function, node: rt.Node, inputs: list[rt.Value], copies: Copies) -> rt.Node:
    predicate = node.predicate and counterpart(target, node.predicate, copies)
    return target.add(node.clone(inputs, predicate))


def counterpart(target: rt.Function, value: rt.Value, copies: Copies) -> rt.Value:
    """A placeholder or a constant is brought over when it is first read."""
    if value not in copies:
        is_there = value.node.is_mutable and value.name in target.module.placeholders
        found = target.module.placeholders[value.name].result if is_there else None
        copies[value] = found or target.module.adopt(value)
    return copies[value]


class Rebuilder:
    """Adds quantized nodes to `target`. `scalings` has one for each range of the plan."""

    def __init__(
        self,
        target: rt.Function,
        plan: Plan,
        scalings: dict[rt.Value, Scaling],
        means: Mapping[str, Array],
        options: Options,
    ) -> None:
        self._g, self._plan = ops.GraphBuilder(target), plan
        self._scalings, self._means, self._options = scalings, means, options
        self._rounded: Copies = {}
        self._unrounded: Copies = {}
        self._store = weights.ConstantPool(self._g)
        self._constants: dict[rt.Node, dict[int, rt.Value]] = {}

    def rebuilt(self, node: rt.Node, copies: Copies) -> list[rt.Value]:
        """The node's results, when it reads what `copies` has for its inputs."""
        target = self._g.function
        if node not in self._plan.nodes:
            inputs = [counterpart(target, value, copies) for value in node.inputs]
            # onnxruntime would quantize a float product that has levels on both sides.
            if node in self._plan.exact or isinstance(node, Product):
                inputs = [self._unrounded.get(value, value) for value in inputs]
            return copied(target, node, inputs, copies).results
        constants = self._quantized_constants(node)
        inputs = [
            constants.get(index) or self._round(value, counterpart(target, value, copies))
            for index, value in enumerate(node.inputs)
        ]
        if isinstance(node, Product) and 1 not in constants and not self._options.weights_only:
            # onnxruntime makes levels unsigned only if they are computed and have one reader.
            # Signed ones would saturate on x86 without VNNI. Behind a reshape it makes new ones.
            inputs[1] = self._g.reshape(inputs[1], inputs[1].shape)
        results = copied(target, node, inputs, copies).results
        return [self._round(*pair) for pair in zip(node.results, results, strict=True)]

    def _scale_of(self, value: rt.Value) -> Array:
        return self._scalings[self._plan.values[value]].scale

    def _round(self, original: rt.Value, value: rt.Value) -> rt.Value:
        """The value, quantized and dequantized once if the plan says so."""
        if original in self._plan.values and value not in self._rounded:
            g, name = self._g, original.name
            scale = g.scalar(float(self._scale_of(original)), value.dtype)
            zero = g.scalar(int(self._scalings[self._plan.values[original]].zero_point), INT8)
            levels = g.quantize(value, scale, zero, name=f"{name}.levels")
            real = g.dequantize(levels, scale, zero, name=f"{name}.rounded")
            self._rounded[value] = self._rounded[real] = real
            self._unrounded[real] = value
        return self._rounded.get(value, value) if original in self._plan.values else value

    def _quantized_constants(self, node: rt.Node) -> dict[int, rt.Value]:
        """A node's quantized weights and bias, by their places among its inputs."""
        if node not in self._constants:
            found = {}
            if isinstance(node, ops.GatherNode):
                found = {0: self._of_table(node.data)}
            elif isinstance(node, Product):
                found = self._of_product(node)
            self._constants[node] = found
        return self._constants[node]

    def _for_float_op(self, constant: rt.Value, summed: tuple[int, ...]) -> rt.Value:
        """Quantize weights that a float op reads, and that so meet no quantized activation."""
        if self._options.weights_only == 4:
            return weights.in_blocks(self._store, constant, summed, self._options)
        array = weights.elements_of(constant)
        scaling = weights.channel_scaling(array, summed, self._options)
        return weights.in_bytes(self._store, constant, array, scaling)

    def _of_table(self, table: rt.Value) -> rt.Value:
        """A table that is tied to a product's weights gets their levels, to be stored once."""
        others = (node.inputs[1] for node in self._plan.nodes if isinstance(node, Product))
        matrix = np.asarray(payload(table)).T
        is_tied = any(np.array_equal(matrix, np.asarray(payload(each))) for each in others)
        if self._options.weights_only or not is_tied:
            return self._for_float_op(table, (1,))
        array = weights.elements_of(table)
        scaling = weights.product_scaling(array, (1,), self._options, True, np.zeros(()))
        return weights.in_bytes(self._store, table, array, scaling)

    def _of_product(self, node: Product) -> dict[int, rt.Value]:
        constants = {i: v for i, v in enumerate(node.inputs[:2]) if payload(v) is not None}
        if self._options.weights_only:
            return {i: self._for_float_op(v, _summed_axes(node, i)) for i, v in constants.items()}
        layer = as_layer(node)
        if layer is None or layer.bias is None:
            return {i: self._for_integer_op(node, i, np.zeros(())) for i in constants}
        first = node.inputs[0]
        scale = self._scale_of(first)
        filter = self._for_integer_op(node, 1, weights.elements_of(layer.bias) / scale)
        drift = weights.drift(layer, filter, self._means.get(first.name))
        bias = weights.in_steps_of_sums(self._store, layer.bias, -drift, scale, filter)
        return {1: filter, 2: bias}

    def _for_integer_op(self, node: Product, operand: int, bias: Array) -> rt.Value:
        """Quantize an operand of a product, whose `bias` is in steps of the other's scale."""
        constant, other = node.inputs[operand], node.inputs[1 - operand]
        array, in_pairs = weights.elements_of(constant), operand == 1
        if isinstance(node, ops.ConvolutionNode):
            # A depthwise kernel widens each product by itself.
            channels = node.input.shape[-1 if node.layout == "NHWC" else 1]
            in_pairs = in_pairs and not node.group == channels == len(array)
        elif 2 < array.ndim <= other.ndim and set(array.shape[:-2]) == {1}:
            # Einsum makes these. Runtimes have integer kernels for a plain matrix only.
            array = array.reshape(array.shape[-2:])
        summed = _summed_axes(node, operand)
        scaling = weights.product_scaling(array, summed, self._options, in_pairs, bias)
        return weights.in_bytes(self._store, constant, array, scaling)


def _summed_axes(node: Product, operand: int) -> tuple[int, ...]:
    """The axes along which an operand's elements share a scale, in the order of a kernel's sums."""
    rank = node.inputs[operand].ndim
    if isinstance(node, ops.ConvolutionNode):
        return tuple(range(1, rank)) if node.layout == "NHWC" else (*range(2, rank), 1)
    is_transposed = node.members.get("transpose_rhs" if operand else "transpose_lhs", False)
    return (-2,) if bool(operand) != is_transposed else (-1,)
