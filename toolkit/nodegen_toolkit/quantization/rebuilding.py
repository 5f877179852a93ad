"""Builds the nodes of a prepared function again, between Quantize and Dequantize nodes."""

from collections.abc import Container

import nodegen_ops as ops
import nodegen_runtime as rt
from nodegen_runtime.editing import erase_dead
from nodegen_runtime.graph.body import Body
from nodegen_toolkit.quantization.constants import ConstantPool
from nodegen_toolkit.quantization.layers import as_layer
from nodegen_toolkit.quantization.options import UINT8, Arithmetic, Progress, silent
from nodegen_toolkit.quantization.plan import Product
from nodegen_toolkit.quantization.scopes import Scope
from nodegen_toolkit.quantization.spelling import spell_out
from nodegen_toolkit.quantization.stepping import Copies


def quantized_function(
    scope: Scope, progress: Progress = silent, placeholders: Container[str] | None = None
) -> rt.Function:
    """The quantized function, in a module of its own with all or some of the placeholders."""
    work, result = scope.function, rt.Module().create_function(scope.function.name)
    result.opsets.update(work.opsets)
    result.guards.update(work.guards)
    copies: Copies = {
        node.result: result.module.adopt(node.result)
        for name, node in work.module.placeholders.items()
        if placeholders is None or name in placeholders
    }
    rebuilder, nodes = Rebuilder(result, scope), work.ordered()
    for done, node in enumerate(nodes):
        progress("quantizing", done, len(nodes))
        copies |= zip(node.results, rebuilder.rebuilt(node, copies), strict=True)
    progress("quantizing", len(nodes), len(nodes))
    rebuilder.finish()
    return result


class Copier:
    """Adds nodes to `target` as they are. It is a `stepping.Builder`."""

    def __init__(self, target: rt.Function) -> None:
        self._g = ops.GraphBuilder(target)

    def entered(self, value: rt.Value, held: rt.Value) -> rt.Value:
        return held

    def rebuilt(self, node: rt.Node, copies: Copies) -> list[rt.Value]:
        return self._added(node, [self._counterpart(each, copies) for each in node.inputs], copies)

    def left(self, value: rt.Value, copy: rt.Value) -> rt.Value:
        return copy

    def as_operand(self, value: rt.Value, copies: Copies) -> rt.Value:
        return self._counterpart(value, copies)

    def finish(self) -> None:
        erase_dead(self._g.function)

    def _added(self, node: rt.Node, inputs: list[rt.Value], copies: Copies) -> list[rt.Value]:
        predicate = node.predicate and self._counterpart(node.predicate, copies)
        return self._g.function.add(node.clone(inputs, predicate)).results

    def _counterpart(self, value: rt.Value, copies: Copies) -> rt.Value:
        """A placeholder or a constant is brought over when it is first read."""
        if value not in copies:
            module = self._g.function.module
            is_there = value.node.is_mutable and value.name in module.placeholders
            copies[value] = (
                module.placeholders[value.name].result if is_there else module.adopt(value)
            )
        return copies[value]


class Rebuilder(Copier):
    """Adds nodes to `target`, quantized as their scope says."""

    def __init__(self, target: rt.Function, scope: Scope) -> None:
        super().__init__(target)
        self._scope, self._plan = scope, scope.plan
        self._rounded: Copies = {}
        self._unrounded: Copies = {}
        self._pool = ConstantPool(self._g)
        self._constants: dict[rt.Node, dict[int, rt.Value]] = {}
        self._bodies: dict[Scope, Body] = {}

    def entered(self, value: rt.Value, held: rt.Value) -> rt.Value:
        return self._round(value, held) if value.node in self._plan.nodes else held

    def rebuilt(self, node: rt.Node, copies: Copies) -> list[rt.Value]:
        if node not in self._plan.nodes:
            inputs = [self._counterpart(value, copies) for value in node.inputs]
            if self._reads_unrounded(node):
                inputs = [self._unrounded.get(value, value) for value in inputs]
            return self._added(self._with_quantized_bodies(node), inputs, copies)
        constants = self._quantized_constants(node)
        inputs = [
            constants.get(index) or self.as_operand(value, copies)
            for index, value in enumerate(node.inputs)
        ]
        if isinstance(node, Product) and 1 not in constants and self._has_signed_levels:
            # onnxruntime makes levels unsigned only if they are computed and have one reader.
            # Signed ones would saturate on x86 without VNNI. Behind a reshape it makes new ones.
            inputs[1] = self._g.reshape(inputs[1], inputs[1].shape)
        if isinstance(node, ops.SwishNode) and self._lies_between_levels(node):
            results = [self._gated(node, inputs[0])]
        else:
            results = self._added(node, inputs, copies)
        return [self._round(*pair) for pair in zip(node.results, results, strict=True)]

    def left(self, value: rt.Value, copy: rt.Value) -> rt.Value:
        is_needed = any(map(self._reads_unrounded, value.users))
        return self._unrounded.get(copy, copy) if is_needed else copy

    def as_operand(self, value: rt.Value, copies: Copies) -> rt.Value:
        return self._round(value, self._counterpart(value, copies))

    def finish(self) -> None:
        # A runtime would otherwise dequantize a whole table to pick a few rows.
        rt.run_passes(self._g.function, ["GatherBeforeDequantize"])
        super().finish()
        spell_out(self._g.function, self._scope.options.arithmetic)

    @property
    def _has_signed_levels(self) -> bool:
        return bool(self._plan.values) and self._scope.options.arithmetic.activations.kind == "i"

    def _lies_between_levels(self, node: ops.SwishNode) -> bool:
        is_rounded = node.input in self._plan.values and node.result in self._plan.values
        is_plain = node.predicate is None and not any(map(self._reads_unrounded, node.result.users))
        return is_rounded and is_plain and self._scope.options.arithmetic == Arithmetic()

    def _gated(self, node: ops.SwishNode, x: rt.Value) -> rt.Value:
        """A SiLU as the two ops for which runtimes have integer kernels."""
        g, name = self._g, node.name
        scale, zero = g.scalar(1 / 255, x.dtype), g.scalar(0, UINT8)
        levels = g.quantize(g.sigmoid(x, name=f"{name}.gate"), scale, zero)
        return g.mul(x, g.dequantize(levels, scale, zero), name=name)

    def _reads_unrounded(self, node: rt.Node) -> bool:
        # onnxruntime would quantize a float product that has levels on both sides.
        is_float_product = isinstance(node, Product) and node not in self._plan.nodes
        return is_float_product or node in self._plan.exact

    def _with_quantized_bodies(self, node: rt.Node) -> rt.Node:
        members = {}
        for name, scope in self._scope.bodies_of(node).items():
            old: Body = node.members[name]
            if scope not in self._bodies:
                placeholders = old.function.module.placeholders
                self._bodies[scope] = Body(quantized_function(scope, silent, placeholders))
            members[name] = self._bodies[scope].in_place_of(old)
        return node.clone(members=node.members | members) if members else node

    def _round(self, original: rt.Value, value: rt.Value) -> rt.Value:
        """The value, quantized and dequantized once if the plan says so."""
        if original not in self._plan.values:
            return value
        if value not in self._rounded:
            g, name, scaling = self._g, original.name, self._scope.scaling_of(original)
            scale = g.scalar(float(scaling.scale), value.dtype)
            zero = g.scalar(int(scaling.zero_point), self._scope.options.arithmetic.activations)
            levels = g.quantize(value, scale, zero, name=f"{name}.levels")
            real = g.dequantize(levels, scale, zero, name=f"{name}.rounded")
            self._rounded[value] = self._rounded[real] = real
            self._unrounded[real] = value
        return self._rounded[value]

    def _quantized_constants(self, node: rt.Node) -> dict[int, rt.Value]:
        """A node's quantized weights and its corrected bias, by their places among its inputs."""
        if node not in self._constants:
            scope, pool, layer = self._scope, self._pool, as_layer(node)
            weights = scope.weights_of(node)
            found = {at: pool.weights(node.inputs[at].name, each) for at, each in weights.items()}
            if layer and (old := layer.bias):
                bias = scope.bias_of(layer, old, weights[1])
                if scope.options.weights_only:
                    found[2] = pool.constant(old.name, bias, old.dtype)
                else:
                    input_scale = scope.scaling_of(node.inputs[0]).scale
                    found[2] = pool.bias(old.name, bias, input_scale, weights[1].grid)
            self._constants[node] = found
        return self._constants[node]
