"""One node of a model, as its converter sees it."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import onnx
from onnx import AttributeProto, helper
from onnx.defs import OpSchema

from nodegen_ops import GraphBuilder
from nodegen_runtime import ModelError, Module, Value
from nodegen_runtime.tensor import Array, DTypeLike, Shape
from nodegen_toolkit.onnx.known import KnownValues
from nodegen_toolkit.onnx.problems import Problems
from nodegen_toolkit.onnx.randomness import RandomState
from nodegen_toolkit.onnx.sequences import Operand
from nodegen_toolkit.onnx.shape_arithmetic import as_objects
from nodegen_toolkit.onnx.tensors import TensorReader

Outputs: TypeAlias = Value | Sequence[Value | None] | None
Converter: TypeAlias = Callable[[GraphBuilder, "Operator"], Outputs]
"""Takes a builder and gives the outputs, or None to leave the op to its `onnx` key or else
to ONNX's function body."""


class Operator:
    """A converter reads the node's inputs and attributes here, and asks what is known of values.

    `version` is the model's opset. An input is addressed by its position, or by its name in ONNX's
    schema, and is None in `inputs` if it is left out. A sequence is only among the `operands`. An
    attribute that stays in `unread` is refused.
    """

    def __init__(
        self,
        node: onnx.NodeProto,
        operands: Sequence[Operand | None],
        version: int,
        schema: OpSchema | None,
        module: Module,
        known: KnownValues,
        reader: TensorReader,
        random: RandomState,
        problems: Problems,
    ) -> None:
        self.type, self.version, self.schema = node.op_type, version, schema
        self.operands, self.problems = list(operands), problems
        self.inputs = [each if isinstance(each, Value) else None for each in operands]
        self.outputs = list(node.output)
        self._attributes = {each.name: each for each in node.attribute}
        self.unread = dict(self._attributes)
        self._module, self._known, self._reader = module, known, reader
        self.finder, self.random = known.finder, random

    def with_inputs(self, inputs: Sequence[Value | None]) -> Operator:
        """The same node on other values. The two share which attributes have been read."""
        other = copy.copy(self)
        other.inputs = list(inputs)
        return other

    def __getitem__(self, key: int | str) -> Value:
        """An input that must be there."""
        value = self.get(key)
        if value is None:
            raise ModelError(f"input {self._label(key)} is missing")
        return value

    def get(self, key: int | str) -> Value | None:
        """An optional input."""
        index = self.position(key)
        value = self.inputs[index] if index is not None and index < len(self.inputs) else None
        return value and self._known.current(value)

    @property
    def values(self) -> list[Value]:
        """All inputs, none of which may be left out."""
        return [self[index] for index in range(len(self.inputs))]

    def position(self, key: int | str) -> int | None:
        if isinstance(key, int):
            return key
        names = [formal.name for formal in self.schema.inputs] if self.schema else []
        return names.index(key) if key in names else None

    def wants(self, index: int) -> bool:
        """Whether the model names this output."""
        return index < len(self.outputs) and bool(self.outputs[index])

    def attr(self, name: str, default: Any = None) -> Any:
        """An attribute; else the default of ONNX's schema for this opset; else `default`."""
        self.unread.pop(name, None)
        proto = self._attributes.get(name)
        if proto is None and self.schema and name in (formal := self.schema.attributes):
            proto = formal[name].default_value
        if proto is None or proto.type == AttributeProto.UNDEFINED:
            return default
        value = helper.get_attribute_value(proto)
        if proto.type in (AttributeProto.TENSOR, AttributeProto.SPARSE_TENSOR):
            return self._reader.read(value)
        if proto.type == AttributeProto.STRINGS:
            return [each.decode() for each in value]
        return value.decode() if isinstance(value, bytes) else value

    def choice(self, name: str, *supported: Any) -> Any:
        """An attribute that must be one of some values. The first is the last-resort default."""
        value = self.attr(name, supported[0])
        if value not in supported:
            expected = " or ".join(map(repr, supported))
            raise ModelError(f"attribute {name}={value!r} is not supported, only {expected}")
        return value

    def ignore(self, *names: str) -> None:
        """Accept attributes that cannot change the result of this node."""
        for name in names:
            self.unread.pop(name, None)

    def is_constant(self, value: Value) -> bool:
        """Whether a value depends on no input of the model."""
        return self._known.is_constant(value)

    def array(self, key: int | str | Value) -> Array:
        """The value of an input, now. Ask only for what decides a shape or a member."""
        if isinstance(key, Value):
            return self._known.array(key, "an operand")
        return self._known.array(self[key], f"input {self._label(key)}")

    def static(self, name: str, default: Any = None) -> Any:
        """Python numbers from the input of that name, or from the attribute in older opsets."""
        if self.get(name) is None:
            return self.attr(name, default)
        return self.array(name).tolist()

    def ints(self, name: str, default: Any = None) -> Any:
        """Like `static`, for a list. A scalar counts as a list of one."""
        found = self.static(name)
        return default if found is None else found if isinstance(found, list) else [found]

    def sizes(self, key: int | str, default: Any = None) -> Any:
        """Like `ints`, for numbers that may vary from run to run, and are then not negative.

        Those come as sizes.
        """
        numbers = self.numbers(key)
        return default if numbers is None else [*map(self.finder.measured, numbers)]

    def numbers(self, key: int | str) -> Any:
        """Like `sizes`, for numbers of any sign. One that only a run can tell is an `Unknown`."""
        value = self.get(key)
        if value is None:
            return self.ints(str(key))
        return self._known.numbers(value, f"input {self._label(key)}").reshape(-1).tolist()

    def known_sizes(self, value: Value, *, compares: bool = False) -> Array | None:
        """The elements as integers and sizes, if they follow from shapes and constants.

        If it `compares` sizes by their examples, a truth is a plain one and leaves a guard.
        """
        return self._known.sizes(value, may_measure=not compares)

    def is_fixed(self, value: Value) -> bool:
        """Whether `array` gives it for all the runs that this import is for."""
        return self._known.is_fixed(value)

    def of_sizes(self, sizes: Sequence[int], shape: Shape, dtype: DTypeLike = np.int64) -> Value:
        """A tensor of integers and sizes."""
        return self._known.of_sizes(as_objects(sizes, shape), np.dtype(dtype))

    def constant(self, data: Any, dtype: DTypeLike | None = None) -> Value:
        """A constant that takes `data` over."""
        return self._module.literal(np.asarray(data, dtype))

    def _label(self, key: int | str) -> str:
        if isinstance(key, int) and self.schema and key < len(self.schema.inputs):
            key = self.schema.inputs[key].name
        return repr(key)
