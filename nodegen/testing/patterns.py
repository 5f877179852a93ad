"""Makes a case that a rule's pattern matches."""

from collections.abc import Mapping
from dataclasses import replace
from random import Random
from typing import Any

import numpy as np

import nodegen_runtime as rt
from nodegen.formula.expr import Expr, Form, number_of
from nodegen.model import Example, InputDef, NodeDef, OpCall, RuleDef
from nodegen.testing.cases import Call, Case, Leaf, each_of, items_of
from nodegen.testing.data import type_of
from nodegen.testing.draws import Drawer, example_arrays
from nodegen.testing.evaluation import value_of
from nodegen_runtime.tensor import FLOAT, Array


class NoInstance(Exception):
    """This attempt found no valid calls."""


class PatternDrawer:
    """Instantiates a pattern from the inside out, drawing each call to fit those before it."""

    def __init__(self, package: str, rule: RuleDef, rng: Random) -> None:
        self._package, self._rng = package, rng
        self._drawers: dict[NodeDef, Drawer] = {}
        # The numbers in `when` are likely to be the ones that make the rule fire.
        named = [number_of(e) for f in rule.when for e in f.expr.walk()]
        self._numbers = [0, 1, *(number for number in named if number is not None)]

    def draw(self, pattern: Expr, example: Example | None = None) -> Case:
        """A case whose leaves have no elements yet, but those that the example gives."""
        self._example = example
        self._calls: list[Call] = []
        self._leaves: dict[str, Leaf] = {}
        self._arrays: dict[str, Array] = {}
        self._types: dict[str, rt.TensorType] = {}
        self._variables: dict[str, Any] = {}
        self._bound: dict[str, Any] = {}
        self._call(pattern)
        return Case(self._package, tuple(self._calls), self._leaves, self._arrays)

    def _call(self, expr: Expr) -> int:
        if not isinstance(expr, OpCall):
            raise NoInstance("a pattern starts with an op")
        op = expr.op
        args = dict(zip(expr.keywords, expr.args, strict=True))
        # Inner calls come first, since they may bind the variables that stand beside them.
        inputs = {
            each.name: self._inner(args[each.name]) for each in op.inputs if each.name in args
        }
        fixed: dict[str, Any] = {}
        for each in op.inputs:
            if each.name not in args:
                fixed[each.name] = inputs[each.name] = [] if each.variadic else None
                continue
            entry = inputs[each.name] = self._known(op, each, args[each.name], inputs[each.name])
            if entry is not None and None not in items_of(entry):
                fixed[each.name] = each_of(entry, self._types.__getitem__)
        for member in op.members:
            arg = args.get(member.name)
            if arg is None or arg.form is not Form.VARIABLE:
                fixed[member.name] = member.default if arg is None else _literal(arg)
            elif arg.name in self._variables:
                fixed[member.name] = self._variables[arg.name]
            elif self._example and arg.name:
                fixed[member.name] = self._example.given.get(arg.name, member.default)
        draft = self._draft(op, fixed, inputs)
        for each in op.inputs:
            if each.name not in fixed:
                inputs[each.name] = self._fill(each, args[each.name], inputs[each.name], draft)
        for member in op.members:
            if member.name in args and args[member.name].form is Form.VARIABLE:
                self._bind(args[member.name].name, draft[member.name])
        self._calls.append(Call(op, inputs, {m.name: draft[m.name] for m in op.members}))
        try:
            values = Case(self._package, tuple(self._calls), self._leaves).build().values
        except rt.GraphError as error:
            raise NoInstance(str(error)) from None
        self._types = {name: value.type for name, value in values.items()}
        return len(self._calls) - 1

    def _draft(
        self, op: NodeDef, fixed: dict[str, Any], inputs: Mapping[str, Any]
    ) -> dict[str, Any]:
        if op not in self._drawers:
            self._drawers[op] = Drawer(self._package, op, self._rng, self._numbers)
        drawer = self._drawers[op]
        for each in op.inputs:
            entry = inputs[each.name]
            if each.name not in fixed and isinstance(entry, list):
                # The open places of a list take the type of a known one.
                known = [self._types[name] for name in entry if name is not None]
                known = known or items_of((drawer.draw(tries=20) or {}).get(each.name))
                if not known:
                    raise NoInstance(drawer.refusal)
                fixed = {**fixed, each.name: [self._types.get(name, known[0]) for name in entry]}
        bound = self._bound if self._rng.random() < 0.8 else {}
        bound = {name: v for name, v in bound.items() if v in op.types.get(name, (v,))}
        draft = drawer.draw(fixed, bound, tries=20)
        if draft is None:
            raise NoInstance(drawer.refusal)
        for each in op.inputs:
            for type_ in items_of(draft[each.name]):
                self._bound.setdefault(each.dtype, type_.dtype.name)
                if len(each.dims) == 1 and str(each.dims[0]).startswith("*"):
                    self._bound.setdefault(str(each.dims[0]), type_.shape)
        return draft

    def _inner(self, expr: Expr) -> Any:
        """Build the calls in an argument. Gives their results' names, and None for leaves."""
        if expr.form is Form.LIST:
            return [self._inner(item) for item in expr.args]
        if expr.form is Form.VARIABLE and expr.args:
            return self._bind(expr.name, self._inner(expr.args[0]))
        if expr.form is Form.ATTRIBUTE:
            return f"{self._call(expr.args[0])}.{expr.name}"
        if isinstance(expr, OpCall):
            return f"{self._call(expr)}.{expr.op.results[0].name}"
        return None

    def _known(self, op: NodeDef, each: InputDef, expr: Expr, entry: Any) -> Any:
        """An entry with the leaves that an earlier call or the example has settled."""
        if expr.form is Form.LIST:
            single = replace(each, variadic=False)
            return [self._known(op, single, *pair) for pair in zip(expr.args, entry, strict=True)]
        name = _variable(expr)
        if entry is not None or name in self._variables:
            return self._variables[name] if entry is None else entry
        if not self._example or name not in self._example.given:
            return None
        dtypes = {
            v: t for v, t in (self._bound | dict(self._example.types)).items() if v in op.types
        }
        given = {each.name: self._example.given[name]}
        lone = replace(op, inputs=(each,))
        try:
            arrays = example_arrays(lone, given, dtypes, self._rng)[each.name]
        except ValueError as error:
            raise NoInstance(str(error)) from None
        return self._bind(name, each_of(arrays, lambda a: self._leaf(each, expr, type_of(a), a)))

    def _fill(self, each: InputDef, expr: Expr, entry: Any, draft: Mapping[str, Any]) -> Any:
        """An entry with new leaves in its open places."""
        types = draft[each.name]
        if expr.form is Form.LIST:
            rows = zip(expr.args, entry, types, strict=True)
            return [name or self._fill(each, e, None, {each.name: t}) for e, name, t in rows]
        name = _variable(expr)
        if name in self._variables:
            return self._variables[name]
        return self._bind(name, each_of(types, lambda type_: self._leaf(each, expr, type_)))

    def _leaf(
        self, each: InputDef, expr: Expr, type_: rt.TensorType, array: Array | None = None
    ) -> str:
        rng, number = self._rng, None
        is_constant = expr.form is not Form.VARIABLE
        if expr.form is Form.BUILTIN and expr.name == "number":
            fractions = [0.5, -1.5] if type_.dtype in FLOAT else []
            number = rng.choice([*self._numbers, 2, 3, *fractions])
        elif is_constant and expr.name != "constant":
            number = _literal(expr)
        elif not self._example:
            is_constant = is_constant or rng.random() < 0.2
            if is_constant and each.domain is None and rng.random() < 0.2:
                number = rng.choice(self._numbers)
        if number is not None and array is None:
            with np.errstate(all="ignore"):
                if type_.dtype not in FLOAT and np.array(number).astype(type_.dtype) != number:
                    raise NoInstance(f"{number} is not a value of {type_.dtype}")
        name = _variable(expr) or each.name
        name = name if name not in self._leaves else f"{name}_{len(self._leaves)}"
        self._leaves[name] = Leaf(type_, each.domain, is_constant, number)
        self._types[name] = type_
        if array is not None:
            self._arrays[name] = array
        return name

    def _bind(self, variable: str, value: Any) -> Any:
        return self._variables.setdefault(variable, value) if variable else value


def _variable(expr: Expr) -> str:
    """The name that an argument binds, or nothing."""
    if expr.form is Form.BUILTIN and expr.name in ("constant", "number"):
        expr = expr.args[0]
    return expr.name if expr.form is Form.VARIABLE else ""


def _literal(expr: Expr) -> Any:
    try:
        return value_of(expr, {})
    except LookupError as error:
        raise NoInstance(f"{error} in the pattern") from None
