"""All that is decided for one function or body: its plan, its scales and its rounded weights."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

import nodegen_ops as ops
import nodegen_runtime as rt
from nodegen_runtime.graph.body import Body
from nodegen_runtime.graph.storage import payload
from nodegen_runtime.tensor import Array
from nodegen_toolkit.quantization import grids
from nodegen_toolkit.quantization.constants import Weights
from nodegen_toolkit.quantization.fingerprints import digest_of
from nodegen_toolkit.quantization.floats import exact_nodes, obstacles_in
from nodegen_toolkit.quantization.grids import Grid, Sums, elements_of
from nodegen_toolkit.quantization.layers import Layer, as_layer
from nodegen_toolkit.quantization.options import INT8, Options
from nodegen_toolkit.quantization.plan import (
    Plan,
    Product,
    has_integer_form,
    is_limit,
    only_user,
    plan_for,
    rounded_result,
    with_results_rounded,
)
from nodegen_toolkit.quantization.profile import Profile
from nodegen_toolkit.quantization.ranges import Range, narrowed, ranges_for
from nodegen_toolkit.quantization.scales import Scaling, scaling_for, stored
from nodegen_toolkit.quantization.shifts import tied_by_shifts


@dataclass
class Fits:
    """What was fitted to the samples. It stays valid if other nodes are kept in floats."""

    weights: dict[tuple[rt.Value, str], Weights] = field(default_factory=dict)
    """Each rounded constant, by `Scope.key_of`."""
    shifts: dict[rt.Node, Array] = field(default_factory=dict)
    """What is added to the bias of each product."""


class Scope:
    """A prepared function, quantized but for the nodes that are `kept` in floats.

    `bodies` has the scopes of the functions that its nodes call, by name.
    """

    def __init__(
        self,
        function: rt.Function,
        profile: Profile,
        options: Options,
        kept: Collection[rt.Node],
        bodies: Mapping[str, Scope],
        fits: Fits,
    ) -> None:
        self.function, self.options, self.fits = function, options, fits
        self._profile, self._kept, self._bodies = profile, kept, bodies
        self._grids: dict[tuple[rt.Node, int], Grid] = {}

        obstacles = obstacles_in(function, self._plan_without(()), profile, options)
        self.floats = {n: why for n, why in obstacles.items() if not has_integer_form(n)}
        """The reason for each product or table that stays in floats unasked."""
        plan = self._plan_without(obstacles)
        ranges = ranges_for(function, plan, profile.histograms, options)
        exact = exact_nodes(function, plan, profile.histograms, self._scalings_of(ranges))
        self.plan = self._plan_without({*obstacles, *exact})._replace(exact=exact)
        self._ranges, self._narrowed = ranges, narrowed(self.plan, ranges)
        scalings = self._scalings_of(self._narrowed)
        if options.arithmetic.rescaling == "shift":
            scalings = tied_by_shifts(function, self.plan, scalings)
        self._scalings = {v: Scaling(stored(s, v.dtype), zero) for v, (s, zero) in scalings.items()}

    def _plan_without(self, floats: Collection[rt.Node]) -> Plan:
        floats, weights_only = {*self._kept, *floats}, bool(self.options.weights_only)
        plan = plan_for(self.function, floats, weights_only=weights_only)
        if self.options.arithmetic.gives_sums:
            return plan
        return with_results_rounded(self.function, plan, floats, self._profile.histograms)

    def _scalings_of(self, ranges: Mapping[rt.Value, Range]) -> dict[rt.Value, Scaling]:
        dtype, scheme = self.options.arithmetic.activations, self.options.scheme
        return {value: scaling_for(*each, dtype, scheme) for value, each in ranges.items()}

    def scaling_of(self, value: rt.Value) -> Scaling:
        """The scaling of a quantized activation. The scale is in the activation's type."""
        return self._scalings[self.plan.values[value]]

    def limits_of(self, value: rt.Value) -> Range:
        """The limits past which the ops that follow cannot tell a value's elements apart."""
        if is_limit(user := only_user(value)):
            return Range(user.min, user.max) if isinstance(user, ops.ClipNode) else Range(0, np.inf)
        if value not in self.plan.values:
            return Range(-np.inf, np.inf)
        whole, (low, high) = self._ranges[value], self._narrowed[value]
        return Range(low if low > whole.low else -np.inf, high if high < whole.high else np.inf)

    def bodies_of(self, node: rt.Node) -> dict[str, Scope]:
        """The scopes of those function members of a node in which something is quantized."""
        members = {} if node in self._kept else node.members
        names = {key: e.function.name for key, e in members.items() if isinstance(e, Body)}
        known = {key: self._bodies[name] for key, name in names.items() if name in self._bodies}
        return {key: scope for key, scope in known.items() if scope.quantized_nodes}

    @cached_property
    def quantized_nodes(self) -> list[rt.Node]:
        """The chosen nodes, and those that call a function with some."""
        return [n for n in self.function.ordered() if n in self.plan.nodes or self.bodies_of(n)]

    def weights_of(self, node: rt.Node) -> dict[int, Weights]:
        """The quantized constants of a chosen node, by their places among its inputs."""
        if isinstance(node, ops.GatherNode) and (product := self._tied_to(node.data)):
            return {0: self.weights_of(product)[1].transposed()}
        has_weights = isinstance(node, Product | ops.GatherNode)
        places = range(2 if isinstance(node, Product) else has_weights)
        return {
            at: self._weights(node, at) for at in places if payload(node.inputs[at]) is not None
        }

    def _tied_to(self, table: rt.Value) -> rt.Node | None:
        """A product with the transpose of a table. They get the same levels, to be stored once."""
        matrix = np.asarray(payload(table)).T
        products = (node for node in self.quantized_nodes if isinstance(node, Product))
        arrays = ((node, np.asarray(payload(node.inputs[1]))) for node in products)
        return next((node for node, array in arrays if np.array_equal(matrix, array)), None)

    def _weights(self, node: rt.Node, operand: int) -> Weights:
        fitted = self.fits.weights.get(self.key_of(node, operand))
        if fitted and self.options.weights_only:
            return fitted
        grid = self.grid_of(node, operand)
        return Weights(
            fitted.levels if fitted else grid.nearest(self._elements(node, operand)), grid
        )

    def _elements(self, node: rt.Node, operand: int) -> Array:
        """A node's weights. An integer product gets a plain matrix for a batch of one."""
        array = elements_of(node.inputs[operand])
        if self.options.weights_only or not isinstance(node, ops.MatMulNode):
            return array
        # Einsum makes these. Runtimes have integer kernels for a plain matrix only.
        is_batch = 2 < array.ndim <= node.inputs[1 - operand].ndim and {*array.shape[:-2]} == {1}
        return array.reshape(array.shape[-2:]) if is_batch else array

    def key_of(self, node: rt.Node, operand: int) -> tuple[rt.Value, str]:
        """What is the same for all nodes that can share the levels of a constant."""
        constant = node.inputs[operand]
        if self.options.weights_only or not isinstance(node, Product):
            axes = _summed_axes(node, operand) if isinstance(node, Product) else None
            return constant, str(axes)
        # A channel of zeros has a scale that suits its bias, and the same levels at any scale.
        grid = self.grid_of(node, operand)
        is_live = self._elements(node, operand).any(_summed_axes(node, operand), keepdims=True)
        return constant, f"{digest_of(grid.scale * is_live)} {grid.in_pairs}"

    def grid_of(self, node: rt.Node, operand: int, costs: Array | None = None) -> Grid:
        """The grid of a node's weights. Those in blocks suit the `costs` of the first call."""
        if (node, operand) not in self._grids:
            constant, options = node.inputs[operand], self.options
            if not isinstance(node, Product):
                grid = grids.for_float_op(constant, (1,), options)
            elif options.weights_only:
                grid = grids.for_float_op(constant, _summed_axes(node, operand), options, costs)
            else:
                array, sums = self._elements(node, operand), self._sums_of(node, operand)
                grid = grids.for_integer_op(array, constant.dtype, sums, options)
            self._grids[node, operand] = grid
        return self._grids[node, operand]

    def _sums_of(self, node: Product, operand: int) -> Sums:
        arithmetic, layer = self.options.arithmetic, as_layer(node)
        other, result = node.inputs[1 - operand], rounded_result(node, self.plan)
        step = float(self.scaling_of(other).scale) if other in self.plan.values else None
        bias = elements_of(layer.bias) / np.float64(step or 1) if layer and layer.bias else 0
        unit = None
        if arithmetic.rescaling == "shift" and step and result:
            unit = float(self.scaling_of(result).scale) / step
        # Integer ops that are spelled out are exported in a form that cannot saturate.
        in_pairs = operand == 1 and arithmetic.weights == INT8 and arithmetic.rescaling == "float"
        if isinstance(node, ops.ConvolutionNode):
            # A depthwise kernel widens each product by itself.
            channels = node.input.shape[-1 if node.layout == "NHWC" else 1]
            in_pairs = in_pairs and not node.group == channels == node.filter.shape[0]
        return Sums(_summed_axes(node, operand), in_pairs, np.asarray(bias), unit)

    def bias_of(self, layer: Layer, bias: rt.Value, weights: Weights) -> Array:
        """A layer's bias, corrected for how rounding moves the mean of its result."""
        node, means = layer.node, self._profile.means.get(layer.node.inputs[0].name)
        if node in self.fits.shifts:
            return np.asarray(elements_of(bias) + self.fits.shifts[node])
        if means is None:
            return elements_of(bias)
        errors = weights.grid.real(weights.levels) - elements_of(node.inputs[1])
        return np.asarray(elements_of(bias) - layer.response(errors, means))


def _summed_axes(node: Product, operand: int) -> tuple[int, ...]:
    """The axes along which an operand's elements share a scale, in the order of a kernel's sums."""
    rank = node.inputs[operand].ndim
    if isinstance(node, ops.ConvolutionNode):
        return tuple(range(1, rank)) if node.layout == "NHWC" else (*range(2, rank), 1)
    is_transposed = node.members.get("transpose_rhs" if operand else "transpose_lhs", False)
    return (-2,) if bool(operand) != is_transposed else (-1,)
