"""The ONNX graph that is being written: its nodes, its constants and their element types."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import onnx
from onnx import AttributeProto, TensorProto, helper
from onnx.defs import OpSchema

from nodegen_runtime import Size
from nodegen_runtime.names import Names
from nodegen_runtime.sizes.holders import same
from nodegen_runtime.tensor import NARROW, Array, DType, DTypeLike, as_dtype, working_dtype
from nodegen_toolkit.onnx.schemas import official_schema
from nodegen_toolkit.onnx.tensors import CODES, type_string
from nodegen_toolkit.onnx.writer import store_inside

_HOLDERS = ("uint8", "int32", "int64", "float32", "float64")
"""The types to try where an op lacks an operand's own. Most runtimes have these."""
_RARELY_IMPLEMENTED = {
    "Where": ("bool", "int16", "uint16", "uint64"),
    "Pad": ("bool", "int16", "uint16"),
    **dict.fromkeys(["ReduceMax", "ReduceMin"], ("bool",)),
    "Einsum": ("int8", "uint8", "int16", "uint16", "int32", "uint32"),
    "Sign": ("float16",),
    **dict.fromkeys(["Max", "Min", "ArgMax", "ArgMin"], ("int16", "uint16")),
    **dict.fromkeys(["Relu", "PRelu"], ("int16", "int32", "int64", "uint32", "uint64")),
}
"""Types that ONNX allows for the data of these ops, and that onnxruntime lacks or gets wrong."""
FIRST_OPSET = 20
"""From 21 on, onnxruntime 1.32 fails to optimize some int8 models. Older ones lack Gelu."""
_LATER_OPSETS = {
    **dict.fromkeys(["QuantizeBlocks", "DequantizeBlocks", "int16", "uint16", *NARROW.names], 21),
    **{"float4_e2m1fn": 23, "float8_e8m0fnu": 24, "int2": 25, "uint2": 25},
}
"""The element types and the standard ops that need a later one."""
SMALL = 64
"""A constant of so few elements may be a shape, which runtimes cannot read from a second file."""
_MAX_NESTING = 30
"""Protobuf reads no deeper subgraphs."""
OpenType: TypeAlias = tuple[DType, Sequence[int | None]]
"""An element type and a shape, in which a size may be unknown."""


class Unsupported(Exception):
    """This way of exporting does not suit the node. The message says why."""


class OpsetTooLow(Exception):
    """The export has to start again, in a later `opset`."""

    def __init__(self, opset: int) -> None:
        self.opset = opset


class Symbol(NamedTuple):
    """A tensor of the ONNX graph, by its name."""

    name: str
    dtype: DType


class Graph:
    """The nodes and constants so far. New nodes and their outputs are named after `label`."""

    def __init__(self, opset: int, reserved: Iterable[str]) -> None:
        self.opset, self.label = opset, "node"
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[str, Array] = {}
        self._small: dict[tuple[str, tuple[int, ...], bytes], Symbol] = {}
        self.makers: dict[str, onnx.NodeProto] = {}
        """The node that gives each tensor, by the tensor's name."""
        self._names, self._nesting = Names(), 0
        for name in reserved:
            self._names.unique(name)

    def constant(self, data: Any, dtype: DTypeLike | None = None, name: str = "") -> Symbol:
        """An initializer. Small ones without a name are shared if they are equal."""
        array = np.asarray(data, dtype and as_dtype(dtype))
        if not name and array.size <= SMALL:
            key = array.dtype.name, array.shape, array.tobytes()
            if key not in self._small:
                self._small[key] = self.constant(array, name="constant")
            return self._small[key]
        tensor = Symbol(self._names.unique(name or f"{self.label}.constant"), array.dtype)
        self.constants[tensor.name] = array
        return tensor

    def ints(self, numbers: Iterable[int]) -> Symbol:
        return self.constant(list(numbers), "int64")

    def require_opset_for(self, names: Iterable[str]) -> None:
        """Raise OpsetTooLow if any of these element types and standard ops needs a later opset."""
        opset = max((_LATER_OPSETS.get(name, FIRST_OPSET) for name in names), default=FIRST_OPSET)
        if opset > self.opset:
            raise OpsetTooLow(opset)

    def schema(self, op_type: str) -> OpSchema:
        schema = official_schema("", op_type, self.opset)
        if schema is None:
            raise Unsupported(f"ONNX has no {op_type} in opset {self.opset}")
        return schema

    def takes(self, op_type: str, inputs: Sequence[Symbol | None]) -> bool:
        """Whether the op takes these element types as they are."""
        schema = self.schema(op_type)
        return all(
            _is_allowed(op_type, each.dtype, _formal(schema.inputs, index).types)
            for index, each in enumerate(inputs)
            if each is not None
        )

    def add(
        self,
        op_type: str,
        inputs: Sequence[Symbol | None],
        dtypes: Sequence[DType],
        **attributes: Any,
    ) -> list[Symbol]:
        """A node just as it is given, with an output for each of `dtypes`."""
        used = (*dtypes, *(each.dtype for each in inputs if each))
        self.require_opset_for(dtype.name for dtype in used if dtype in NARROW)
        formal: dict[str, Any] = self.schema(op_type).attributes
        outputs = [Symbol(self._names.unique(self.label), dtype) for dtype in dtypes]
        names = [each.name if each else "" for each in inputs]
        while names and not names[-1]:
            names.pop()
        node = helper.make_node(op_type, names, [each.name for each in outputs], outputs[0].name)
        for name, value in attributes.items():
            if name not in formal:
                raise Unsupported(f"{op_type} has no attribute {name!r} in opset {self.opset}")
            kind = formal[name].type.value
            node.attribute.append(helper.make_attribute(name, _plain(value, kind), attr_type=kind))
        self.nodes.append(node)
        self.makers.update(dict.fromkeys(node.output, node))
        return outputs

    def results(
        self, op_type: str, inputs: Sequence[Symbol | None], count: int, **attributes: Any
    ) -> list[Symbol]:
        """A node's outputs. If the op lacks a type, it works in one that holds all its values."""
        schema = self.schema(op_type)
        own: dict[str, DType] = {}
        used: dict[str, DType] = {}
        given: list[Symbol | None] = []
        for index, tensor in enumerate(inputs):
            formal = _formal(schema.inputs, index)
            if tensor is not None:
                own.setdefault(formal.type_str, tensor.dtype)
                used.setdefault(formal.type_str, _holder(op_type, tensor.dtype, formal.types))
            given.append(tensor and self.cast(tensor, used[formal.type_str]))
        formals = [_formal(schema.outputs, index) for index in range(count)]
        dtypes = [used.get(each.type_str) or _only_dtype(op_type, each.types) for each in formals]
        outputs = self.add(op_type, given, dtypes, **attributes)
        return [
            self.cast(output, own.get(formal.type_str, output.dtype))
            for output, formal in zip(outputs, formals, strict=True)
        ]

    def op(self, op_type: str, *inputs: Symbol | float | None, **attributes: Any) -> Symbol:
        """The one output of a new node; see `results`. A number has the last tensor's type."""
        dtype = next((each.dtype for each in inputs[::-1] if isinstance(each, Symbol)), None)
        tensors = [
            each if isinstance(each, Symbol | None) else self.constant(each, dtype)
            for each in inputs
        ]
        return self.results(op_type, tensors, 1, **attributes)[0]

    def zero_or_failure(self, is_wrong: Symbol, message: str) -> Symbol:
        """Zeros of int64 in the shape of `is_wrong`. If any of that is true, the run fails.

        ONNX has no assertion, so this is an index out of range. The node has the message for its
        name, which runtimes show in their error.
        """
        indices, label = self.cast(is_wrong, "int64"), self.label
        self.label = message or label
        zeros = self.op("Gather", self.ints([0]), indices)
        self.label = label
        return zeros

    def after(self, checks: Iterable[Symbol], tensor: Symbol) -> Symbol:
        """The same tensor, made to depend on the zeros of some checks so that those have to run."""
        shape = reduce(partial(self.op, "Add"), checks, self.op("Shape", tensor))
        return self.op("Reshape", tensor, shape, allowzero=1)

    def cast(self, tensor: Symbol, to: DTypeLike) -> Symbol:
        """The tensor in another element type, by a plain Cast."""
        dtype = as_dtype(to)
        if tensor.dtype == dtype:
            return tensor
        attributes: dict[str, Any] = {"to": CODES[dtype]}
        if dtype.name.startswith("float8"):
            attributes["saturate"] = 0
        if dtype.name == "float8_e8m0fnu":
            attributes["round_mode"] = "nearest"
        return self.add("Cast", [tensor], [dtype], **attributes)[0]

    def reshape(self, tensor: Symbol, shape: Sequence[int]) -> Symbol:
        allows_zero = {"allowzero": 1} if any(same(size, 0) for size in shape) else {}
        return self.op("Reshape", tensor, self.ints(shape), **allows_zero)

    def transpose(self, tensor: Symbol, perm: Sequence[int]) -> Symbol:
        return tensor if [*perm] == sorted(perm) else self.op("Transpose", tensor, perm=perm)

    def filled(self, shape: Sequence[int], number: float, dtype: DType) -> Symbol:
        with np.errstate(all="ignore"):
            return self.op("Expand", self.constant(number, dtype), self.ints(shape))

    def subgraph_input(self, type: OpenType) -> tuple[Symbol, onnx.ValueInfoProto]:
        tensor = Symbol(self._names.unique(f"{self.label}.input"), type[0])
        return tensor, _open_info(tensor, type)

    def subgraph(
        self,
        name: str,
        inputs: Sequence[onnx.ValueInfoProto],
        types: Sequence[OpenType],
        build: Callable[[], list[Symbol]],
    ) -> onnx.GraphProto:
        """A graph of the nodes that `build` adds. It gives the outputs, which have the `types`."""
        if self._nesting == _MAX_NESTING:
            raise Unsupported(f"its subgraphs are past the limit of {_MAX_NESTING} levels")
        outer, label, self.nodes = self.nodes, self.label, []
        self._nesting += 1
        try:
            outputs = [self.add("Identity", [each], [each.dtype])[0] for each in build()]
            nodes = _needed(self.nodes, {each.name for each in outputs})
        finally:
            self.nodes, self.label = outer, label
            self._nesting -= 1
        return helper.make_graph(nodes, name, inputs, list(map(_open_info, outputs, types)))

    def write(
        self,
        graph: onnx.GraphProto,
        outputs: dict[str, Symbol],
        store: Callable[[TensorProto, Array], None],
    ) -> None:
        """Add what the outputs need to a graph, under their names."""
        computed = {name for node in self.nodes for name in node.output}
        computed.difference_update(name for node in self.nodes for name in _read_inside(node))
        renamed: dict[str, str] = {}
        nodes = list(self.nodes)
        for name, tensor in outputs.items():
            if tensor.name in computed and tensor.name not in renamed:
                renamed[tensor.name] = name
            else:
                nodes.append(helper.make_node("Identity", [tensor.name], [name], name))
        for node in _needed(nodes, {*outputs, *renamed}):
            copy = graph.node.add()
            copy.CopyFrom(node)
            copy.input[:] = [renamed.get(name, name) for name in node.input]
            copy.output[:] = [renamed.get(name, name) for name in node.output]

        def initialize(owner: onnx.GraphProto, name: str, array: Array) -> None:
            proto = owner.initializer.add(name=name, data_type=CODES[array.dtype], dims=array.shape)
            (store if array.size > SMALL else store_inside)(proto, array)

        # onnxruntime looks for quantized weights only in the graph that dequantizes them.
        for inner in _subgraphs(graph):
            own: dict[str, str] = {}
            for node in (each for each in inner.node if each.op_type == "DequantizeLinear"):
                for name in node.input:
                    if name in self.constants and name not in own:
                        own[name] = self._names.unique(name)
                        initialize(inner, own[name], self.constants[name])
                node.input[:] = [own.get(name, name) for name in node.input]
        needed = {name for node in graph.node for name in (*node.input, *_read_inside(node))}
        for name, array in self.constants.items():
            if name in needed:
                initialize(graph, name, array)


def _subgraphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    for attribute in (each for node in graph.node for each in node.attribute):
        if attribute.HasField("g"):
            yield attribute.g
            yield from _subgraphs(attribute.g)


def _needed(nodes: Sequence[onnx.NodeProto], names: set[str]) -> list[onnx.NodeProto]:
    """The nodes that the tensors in `names` come from. All that they read is added to `names`."""
    kept = []
    for node in reversed(nodes):
        if not names.isdisjoint(node.output):
            names.update(node.input, _read_inside(node))
            kept.append(node)
    return kept[::-1]


def _read_inside(node: onnx.NodeProto) -> Iterator[str]:
    """The names that its subgraphs read."""
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from inner.input
            yield from _read_inside(inner)


def _open_info(tensor: Symbol, type: OpenType) -> onnx.ValueInfoProto:
    """A size that varies gets no name, since it may differ from one call to the next."""
    shape = [None if isinstance(size, Size) else size for size in type[1]]
    return helper.make_tensor_value_info(tensor.name, CODES[type[0]], shape)


def _formal(formals: Sequence[Any], index: int) -> Any:
    """The formal input or output for a position. The last one may be variadic."""
    return formals[min(index, len(formals) - 1)]


def _is_allowed(op_type: str, dtype: DType, allowed: set[str]) -> bool:
    is_rare = len(allowed) > 1 and dtype.name in _RARELY_IMPLEMENTED.get(op_type, ())
    return type_string(dtype) in allowed and not is_rare


def _holder(op_type: str, dtype: DType, allowed: set[str]) -> DType:
    """`dtype` if the op takes it, or else a type that it takes and that holds all its values."""
    if _is_allowed(op_type, dtype, allowed):
        return dtype
    if op_type == "Where" and dtype == np.uint64:
        # It only moves the bits.
        return as_dtype("int64")
    source = working_dtype(dtype)
    for holder in map(as_dtype, _HOLDERS):
        is_alike = (holder.kind == "f") == (source.kind == "f")
        if _is_allowed(op_type, holder, allowed) and is_alike and np.can_cast(source, holder):
            return holder
    raise Unsupported(f"ONNX's {op_type} takes no {dtype.name}")


def _only_dtype(op_type: str, allowed: set[str]) -> DType:
    found = [dtype for dtype in CODES if type_string(dtype) in allowed]
    if len(found) != 1:
        raise Unsupported(f"the type of {op_type}'s output does not follow from its inputs")
    return found[0]


def _plain(value: Any, kind: int) -> Any:
    if isinstance(value, np.dtype):
        return CODES[value]
    if kind in (AttributeProto.INT, AttributeProto.FLOAT):
        return int(value) if kind == AttributeProto.INT else float(value)
    if kind in (AttributeProto.INTS, AttributeProto.FLOATS):
        return [int(each) if kind == AttributeProto.INTS else float(each) for each in value]
    return value
