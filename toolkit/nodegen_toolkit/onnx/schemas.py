"""What ONNX's operator schemas say about a node: whether it is valid, and its function body."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import onnx
from onnx import defs
from onnx.defs import OpSchema

from nodegen_runtime import ModelError, TensorType, Value
from nodegen_toolkit.onnx.order import subgraphs
from nodegen_toolkit.onnx.tensors import static_type, type_proto

OLDEST_OPSET = 7
NEWEST_OPSET = 29
"""The last whose ops the converters were written for. The installed `onnx` may know later ones."""
_MICROSOFT_INPUTS = {
    "Attention": 7,
    "DequantizeLinear": 3,
    "DynamicQuantizeMatMul": 5,
    "EmbedLayerNormalization": 9,
    "FusedConv": 4,
    "FusedGemm": 3,
    "FusedMatMul": 2,
    "GroupQueryAttention": 17,
    "MatMulIntegerToFloat": 7,
    "MatMulNBits": 6,
    "MultiHeadAttention": 10,
    "QGemm": 9,
    "QLinearAdd": 8,
    "QLinearAveragePool": 5,
    "QLinearGlobalAveragePool": 5,
    "QLinearLeakyRelu": 5,
    "QLinearMul": 8,
    "QLinearSigmoid": 5,
    "QLinearSoftmax": 5,
    "QuantizeLinear": 3,
    "RotaryEmbedding": 4,
    "SkipLayerNormalization": 5,
    "SkipSimplifiedLayerNormalization": 4,
}
"""How many inputs the converters know for the ops of `com.microsoft`, which have no schema here."""


@lru_cache(maxsize=4096)
def official_schema(domain: str, op: str, version: int) -> OpSchema | None:
    return defs.get_schema(op, version, domain) if defs.has(op, version, domain) else None


def find_schema(domain: str, op: str, version: int) -> OpSchema | None:
    """The schema by which a node is imported."""
    return official_schema(domain, op, version) or (None if domain else _added_by_onnxruntime(op))


@lru_cache(maxsize=4096)
def _added_by_onnxruntime(op: str) -> OpSchema | None:
    """The schema of a layer normalization that onnxruntime's tools write in any opset."""
    layer = defs.get_schema("LayerNormalization", 17)
    if op != "SimplifiedLayerNormalization":
        return layer if op == layer.name else None
    formal, floats = OpSchema.FormalParameter, layer.type_constraints[0].allowed_type_strs
    return OpSchema(
        op,
        "",
        1,
        inputs=[formal("X", "T"), formal("scale", "V")],
        outputs=[formal("Y", "V"), layer.outputs[2]],
        type_constraints=[(name, floats, "") for name in "TUV"],
        attributes=list(layer.attributes.values()),
    )


def check_version(op: str, schema: OpSchema | None, version: int) -> None:
    """Refuse a standard op that is too old, or whose definition the installed `onnx` lacks."""
    installed = defs.onnx_opset_version()
    if version > installed:
        raise ModelError(
            f"opset {version} is not supported: the installed onnx {onnx.__version__} defines "
            f"opsets up to {installed}"
        )
    oldest = find_schema("", op, max(version, OLDEST_OPSET))
    if schema and oldest and schema.since_version < oldest.since_version:
        raise ModelError(f"opset {version} is not supported, only {OLDEST_OPSET} and later")


def check_known(schema: OpSchema) -> None:
    """Refuse a standard op that was added or changed after the converters were written."""
    if schema.since_version > NEWEST_OPSET:
        raise ModelError(
            f"its definition of opset {schema.since_version} is not supported, "
            f"only those up to opset {NEWEST_OPSET}"
        )


def check_node(schema: OpSchema, node: onnx.NodeProto) -> None:
    attributes = {each.name: each for each in node.attribute}
    formal: dict[str, Any] = schema.attributes
    if unknown := [name for name in attributes if name not in formal]:
        raise unsupported_attributes(unknown)
    for name, each in formal.items():
        if name not in attributes:
            if each.required:
                raise ModelError(f"attribute {name!r} is missing")
        elif attributes[name].type != each.type.value:
            raise ModelError(f"attribute {name!r} must be of type {each.type.name}")
    if not schema.min_input <= len(node.input) <= schema.max_input:
        expected = f"{schema.min_input} to {schema.max_input}"
        raise ModelError(f"expected {expected} inputs, found {len(node.input)}")


def check_microsoft_inputs(node: onnx.NodeProto) -> None:
    """Refuse inputs that a converter would pass over. onnxruntime adds some in the same opset."""
    known = _MICROSOFT_INPUTS.get(node.op_type, len(node.input))
    if any(node.input[known:]):
        raise ModelError(f"expected at most {known} inputs, found {len(node.input)}")


def unsupported_attributes(names: Sequence[str]) -> ModelError:
    return ModelError(f"attribute {', '.join(map(repr, sorted(names)))} is not supported")


def has_body(schema: OpSchema | None) -> bool:
    return schema is not None and bool(schema.all_function_opset_versions)  # type: ignore[attr-defined]


def function_body(
    schema: OpSchema, version: int, node: onnx.NodeProto, inputs: Sequence[Value | None]
) -> onnx.FunctionProto:
    """The op as simpler ones, in the opset nearest to the model's."""
    versions = schema.all_function_opset_versions  # type: ignore[attr-defined]
    chosen = max((each for each in versions if each <= version), default=min(versions))
    if chosen in schema.function_opset_versions:  # type: ignore[attr-defined]
        data = schema.get_function_with_opset_version(chosen)  # type: ignore[attr-defined]
    else:
        types = [type_proto(v.type).SerializeToString() if v else b"" for v in inputs]
        build = schema.get_context_dependent_function_with_opset_version  # type: ignore[attr-defined]
        try:
            data = build(chosen, node.SerializeToString(), types)
        except (RuntimeError, onnx.shape_inference.InferenceError) as error:
            raise ModelError(f"ONNX cannot define it for these operands: {error}") from None
    body: onnx.FunctionProto = onnx.FunctionProto.FromString(data)
    if not body.node:
        raise ModelError("ONNX defines no function body for these inputs and attributes")
    if not body.opset_import:
        body.opset_import.add(domain=schema.domain, version=chosen)
    return body


def inferred_types(
    schema: OpSchema, node: onnx.NodeProto, inputs: Sequence[Value | None]
) -> dict[str, TensorType | None]:
    """What ONNX's own inference can tell about the outputs of a node that was refused."""
    if subgraphs(node):
        # A subgraph needs the graph around it, and onnx 1.16 crashes without that.
        return {}
    types = {name: type_proto(v.type) for name, v in zip(node.input, inputs, strict=True) if v}
    try:
        found = onnx.shape_inference.infer_node_outputs(schema, node, types)
        return {name: static_type(proto) for name, proto in found.items()}
    except Exception:
        # The node has its error already; this only lets the nodes after it be checked as well.
        return {}
