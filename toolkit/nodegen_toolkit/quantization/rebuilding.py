"""Builds the nodes of a prepared function again, between Quantize and Dequantize nodes."""

from collections.abc import Mapping

import nodegen_ops as ops
import nodegen_runtime as rt
from nodegen_runtime.opdef import Array
from nodegen_runtime.tooling import payload
from nodegen_toolkit.quantization import weights
from nodegen_toolkit.quantization.layers import as_layer
from nodegen_toolkit.quantization.options import Options
from nodegen_toolkit.quantization.plan import Plan, Product
from nodegen_toolkit.quantization.scales import INT8, Levels, stored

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
    """Adds quantized nodes to `target`. `levels` has those of each range that the plan names."""

    def __init__(
        self,
        target: rt.Function,
        plan: Plan,
        levels: dict[rt.Value, Levels],
        means: Mapping[str, Array],
        options: Options,
    ) -> None:
        self._g, self._plan = ops.GraphBuilder(target), plan
        self._levels, self._means, self._options = levels, means, options
        self._rounded: Copies = {}
        self._constants: dict[rt.Node, dict[int, rt.Value]] = {}

    def rebuilt(self, node: rt.Node, copies: Copies) -> list[rt.Value]:
        """The node's results, when it reads what `copies` has for its inputs."""
        target = self._g.function
        if node not in self._plan.nodes:
            inputs = [counterpart(target, value, copies) for value in node.inputs]
            return copied(target, node, inputs, copies).results
        constants = self._quantized_constants(node)
        inputs = [
            constants.get(index) or self._round(value, counterpart(target, value, copies))
            for index, value in enumerate(node.inputs)
        ]
        results = copied(target, node, inputs, copies).results
        return [self._round(*pair) for pair in zip(node.results, results, strict=True)]

    def _scale_of(self, value: rt.Value) -> Array:
        return stored(self._levels[self._plan.values[value]].scale, value.dtype)

    def _round(self, original: rt.Value, value: rt.Value) -> rt.Value:
        """The value, quantized and dequantized once if the plan says so."""
        if original in self._plan.values and value not in self._rounded:
            g, name = self._g, original.name
            scale = g.scalar(float(self._scale_of(original)), value.dtype)
            zero = g.scalar(int(self._levels[self._plan.values[original]].zero_point), INT8)
            levels = g.quantize(value, scale, zero, name=f"{name}.levels")
            real = g.dequantize(levels, scale, zero, name=f"{name}.rounded")
            self._rounded[value] = self._rounded[real] = real
        return self._rounded.get(value, value) if original in self._plan.values else value

    def _quantized_constants(self, node: rt.Node) -> dict[int, rt.Value]:
        """A node's quantized weights and bias, by their places among its inputs."""
        if node not in self._constants:
            found = {}
            if isinstance(node, ops.GatherNode):
                found = {0: self._for_float_op(node.data, channels=0, inner=1)}
            elif isinstance(node, Product):
                found = self._of_product(node)
            self._constants[node] = found
        return self._constants[node]

    def _for_float_op(
        self, constant: rt.Value, channels: int | None, inner: int | None
    ) -> rt.Value:
        """Quantize weights that a float op reads, and that so meet no quantized activation."""
        options = self._options
        if options.weights_only == 4:
            return weights.in_blocks(self._g, constant, inner, options)
        return weights.in_bytes(self._g, constant, self._axis(channels), options.scheme)

    def _axis(self, channels: int | None) -> int | None:
        return channels if self._options.per_channel else None

    def _of_product(self, node: Product) -> dict[int, rt.Value]:
        constants = {i: v for i, v in enumerate(node.inputs[:2]) if payload(v) is not None}
        if self._options.weights_only:
            return {i: self._for_float_op(v, *_axes(node, i)) for i, v in constants.items()}
        # Hardware and runtimes are fastest with weights whose zero point is 0.
        scheme = "symmetric" if self._options.scheme == "asymmetric" else self._options.scheme
        layer = as_layer(node)
        if layer is None or len(node.inputs) < 3:
            return {
                i: weights.in_bytes(self._g, v, self._axis(_axes(node, i)[0]), scheme)
                for i, v in constants.items()
            }
        first, _, bias = node.inputs
        scale, axis = self._scale_of(first), self._axis(_axes(node, 1)[0])
        filter = weights.in_bytes(
            self._g, constants[1], axis, scheme, weights.finest_scale(bias, scale)
        )
        drift = weights.drift(layer, filter, self._means.get(first.name))
        return {1: filter, 2: weights.in_steps_of_sums(self._g, bias, -drift, scale, filter)}


def _axes(node: Product, operand: int) -> tuple[int | None, int | None]:
    """An operand's axis that the result keeps, and the one that is summed over, if it is one."""
    if isinstance(node, ops.ConvolutionNode):
        return 0 if operand else None, None
    if node.inputs[operand].ndim == 1:
        return None, 0
    is_transposed = node.members.get("transpose_rhs" if operand else "transpose_lhs", False)
    return (-1, -2) if bool(operand) != is_transposed else (-2, -1)
