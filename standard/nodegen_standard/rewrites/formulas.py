"""Builds standard ops from terms, for the gradients that are derived from a `compute` formula."""

from typing import Any

from nodegen_runtime.formulas.compute import least_float_for
from nodegen_runtime.formulas.terms import FLOAT64, Term, Terms
from nodegen_runtime.formulas.types import Element, Scalar, Typer
from nodegen_runtime.graph.gradient import GradNode
from nodegen_runtime.graph.node import Value
from nodegen_runtime.opsets.builders import BaseGraphBuilder
from nodegen_runtime.primitives import PRIMITIVES
from nodegen_runtime.sizes.holders import same
from nodegen_runtime.tensor import BOOL, FLOAT

_METHODS = {"left_shift": "bitwise_left_shift", "right_shift": "bitwise_right_shift"}


class GradientBuilder(Typer):
    """The `prims` of a derived gradient, whose terms become nodes in the function of `g`."""

    def __init__(self, g: BaseGraphBuilder, node: GradNode) -> None:
        super().__init__(Terms(), least_float_for(node.inputs[-1].dtype), FLOAT64)
        # A pack may have given the names of the standard ops to its own.
        self._g, self._node = g.function.builder("nodegen_ops"), node
        self._inputs: dict[Value, Term] = {}
        self._values: dict[Term, Value] = {}
        self._totals: dict[str, Value] = {}

    def accumulate(self, field: str, term: Any) -> None:
        """Add a term to the gradient of an input."""
        like, shape = getattr(self._node, field), self._node.inputs[-1].shape
        if like is not None and like.dtype in FLOAT:
            value = self._value(self.cast(term, like.dtype).term)
            value = value if same(value.shape, shape) else self._g.broadcast(value, shape)
            earlier = self._totals.get(field)
            self._totals[field] = value if earlier is None else self._g.add(earlier, value)

    def gradients(self) -> list[Value | None]:
        """The gradient for each result of the node. It is zeros where no term was added."""
        found = []
        for field in self._node.result_fields:
            like = getattr(self._node, field.gradient_of)
            total = self._totals.get(field.gradient_of)
            if total is not None:
                found.append(self._g.unbroadcast(total, like))
            else:
                found.append(like and self._g.splat(like.shape, 0, like.dtype))
        return found

    def _scalar(self, given: Any) -> Scalar:
        if not isinstance(given, Value):
            return super()._scalar(given)
        term = self._inputs.setdefault(given, self._terms.input(len(self._inputs), given.dtype))
        self._values[term] = given
        return Element(term)

    def _value(self, root: Term) -> Value:
        for term in root.ordered():
            if term not in self._values:
                self._values[term] = self._built(term)
        return self._values[root]

    def _built(self, term: Term) -> Any:
        """The node for a term whose arguments have theirs."""
        g, values = self._g, [self._values[each] for each in term.arguments]
        if term.kind == "constant":
            return g.constant("number", term.detail)
        if term.kind == "cast":
            return g.convert_to(values[0], term.dtype)
        takes_bools = term.kind in ("where", "eq", "ne") or PRIMITIVES[term.kind].kinds == "b"
        if values[0].dtype in BOOL and not takes_bools:
            values = [g.convert_to(value, "uint8") for value in values]
        built = getattr(g, _METHODS.get(term.kind, term.kind))(*values)
        return built if built.dtype == term.dtype else g.convert_to(built, term.dtype)
