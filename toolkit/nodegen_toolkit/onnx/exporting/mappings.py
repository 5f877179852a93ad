"""Exports a node by an entry of its spec's `onnx` key, read backwards."""

from importlib import import_module
from typing import Any, NoReturn

import numpy as np
import onnx

import nodegen_runtime as rt
from nodegen_runtime.sizes.size import example_of
from nodegen_runtime.tensor import DType
from nodegen_toolkit.onnx.dialect import Direct, domain_of
from nodegen_toolkit.onnx.exporting.formulas import NO_WAY
from nodegen_toolkit.onnx.exporting.graph import Graph, OpsetTooLow, Symbol, Unsupported
from nodegen_toolkit.onnx.schemas import official_schema
from nodegen_toolkit.onnx.tensors import CODES, static_type, to_bytes, type_proto, type_string


def mappings_of(cls: type[rt.Node]) -> list[Direct]:
    """An op's `onnx` mappings in the standard domain, the only one that all runtimes know."""
    if cls.opset is None:
        return []
    found: list[Direct] = import_module(f"{cls.opset.name}.onnx").DIALECT.mappings_of(cls)
    return [each for each in found if not domain_of(each.domain)]


def export_mapped(
    mapping: Direct, graph: Graph, node: rt.Node, inputs: list[Symbol]
) -> list[Symbol]:
    if not mapping.covers(graph.opset):
        raise Unsupported(f"its mapping to {mapping.op} does not hold in opset {graph.opset}")
    schema = graph.schema(mapping.op)
    positions = {formal.name: index for index, formal in enumerate(schema.inputs)}
    attributes: dict[str, Any] = {}
    from_members: dict[int, Any] = {}
    for name, value in node.members.items():
        source = mapping.attributes.get(name, name)
        if name not in mapping.members and source in schema.attributes:
            attributes[source] = value
        elif name not in mapping.members and source in positions:
            from_members[positions[source]] = value
        elif value != {**mapping.defaults, **mapping.members}.get(name):
            raise Unsupported(f"{mapping.op} cannot say {name}={value!r}")

    types: dict[str, rt.TensorType] = {}
    operands: list[Symbol | None] = []
    flat = iter(zip(inputs, node.inputs, strict=True))
    for entry in node.grouped_inputs:
        if entry is None:
            operands.append(None)
        for _ in entry if isinstance(entry, tuple) else filter(None, [entry]):
            tensor, value = next(flat)
            operands.append(tensor)
            types[tensor.name] = value.type
    for position, value in sorted(from_members.items()):
        operands += [None] * (position - len(operands))
        dtype = _dtype_of_input(schema, position, operands)
        with np.errstate(over="ignore"):
            operands.insert(position, graph.constant(value, dtype))
    if graph.takes(mapping.op, operands):
        outputs = graph.add(mapping.op, operands, [v.dtype for v in node.results], **attributes)
        _check_types(graph, types, node)
        return outputs
    # In a type that it has, the op could not be checked against the node's types.
    if node.broadcasts:
        raise Unsupported(f"ONNX's {mapping.op} does not take these element types")
    return graph.results(mapping.op, operands, len(node.results), **attributes)


def in_a_later_opset(mapping: Direct, graph: Graph) -> NoReturn:
    """The last resort: raise OpsetTooLow if only a later opset has the op of a mapping."""
    for opset in range(graph.opset, onnx.defs.onnx_opset_version() + 1):
        if mapping.covers(opset) and official_schema("", mapping.op, opset):
            raise OpsetTooLow(opset) if opset > graph.opset else Unsupported(NO_WAY)
    raise Unsupported(NO_WAY)


def _dtype_of_input(schema: Any, position: int, operands: list[Symbol | None]) -> DType:
    """That of an operand with the same type variable, or else the likeliest that is allowed."""
    formal = schema.inputs[position]
    for other, operand in zip(schema.inputs, operands, strict=False):
        if operand is not None and other.type_str == formal.type_str:
            return operand.dtype
    allowed = [dtype for dtype in CODES if type_string(dtype) in formal.types]
    if not allowed:
        raise Unsupported(f"the input {formal.name!r} of {schema.name} is no tensor of numbers")
    return min(allowed, key=lambda dtype: dtype.name not in ("int64", "float32"))


def _check_types(graph: Graph, types: dict[str, rt.TensorType], node: rt.Node) -> None:
    """Raise Unsupported unless ONNX infers the node's result types for the last op added."""
    proto = graph.nodes[-1]
    given = {name: type_proto(type) for name, type in types.items()}
    data = {}
    for name in {*proto.input} - {"", *types}:
        if (array := graph.constants.get(name)) is None:
            # A member that varies is computed by the model, so ONNX can infer nothing from it.
            return
        given[name] = type_proto(rt.TensorType(array.dtype, array.shape))
        data[name] = onnx.TensorProto(
            data_type=CODES[array.dtype], dims=array.shape, raw_data=to_bytes(array).tobytes()
        )
    try:
        found = onnx.shape_inference.infer_node_outputs(
            graph.schema(proto.op_type), proto, given, data
        )
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
        raise Unsupported(f"ONNX refuses it as {proto.op_type}: {error}") from None
    for name, value in zip(proto.output, node.results, strict=True):
        example = rt.TensorType(value.dtype, map(example_of, value.shape))
        if name in found and static_type(found[name]) not in (None, example):
            raise Unsupported(f"{proto.op_type} would give {static_type(found[name])}")
