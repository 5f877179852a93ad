"""RotaryEmbedding, as ONNX has it and as onnxruntime has it."""

from nodegen_ops import GraphBuilder
from nodegen_runtime import Value
from nodegen_runtime.graph.signature import require
from nodegen_toolkit.conversions import cast
from nodegen_toolkit.onnx.operator import Converter, Operator, Outputs


def looked_up(g: GraphBuilder, tables: list[Value], places: Value) -> list[Value]:
    """The rows of the tables of cosines and sines at places of [batch, positions]."""
    require(all(table.ndim == 2 for table in tables), "tables of cosines and sines of rank 2")
    return [g.gather(table, places) for table in tables]


def rotated(
    g: GraphBuilder, x: Value, angles: list[Value], interleaved: bool, heads_axis: int = 1
) -> Value:
    """Turn all heads by the same cosines and sines, which are [batch, positions, pairs]."""
    require(all(each.ndim == 3 for each in angles), "cosines and sines for each position")
    cosines, sines = (
        g.reshape(cast(g, each, x.dtype), (*each.shape[:heads_axis], 1, *each.shape[heads_axis:]))
        for each in angles
    )
    return g.rotary_embedding(x, cosines, sines, interleaved)


def _embedded(g: GraphBuilder, op: Operator, angles: list[Value], heads: int) -> Value:
    x, interleaved = op[0], bool(op.attr("interleaved"))
    if x.ndim == 3:
        require(heads > 0 and x.shape[2] % heads == 0, "a num_heads that divides the last axis")
        x = g.reshape(x, (*x.shape[:2], heads, x.shape[2] // heads))
    width = op.attr("rotary_embedding_dim") or x.shape[3]
    require(width == 2 * angles[0].shape[-1], "a cosine for each pair that is turned")
    if op[0].ndim == 4:
        return rotated(g, x, angles, interleaved)
    return g.reshape(rotated(g, x, angles, interleaved, heads_axis=2), op[0].shape)


def rotary_embedding(g: GraphBuilder, op: Operator) -> Outputs:
    require(op[0].ndim in (3, 4), "an input of rank 3 or 4")
    tables, places = [op[1], op[2]], op.get(3)
    angles = looked_up(g, tables, places) if places else tables
    return _embedded(g, op, angles, op.attr("num_heads", 0))


def microsoft_rotary_embedding(g: GraphBuilder, op: Operator) -> Outputs:
    op.choice("is_packed_batching", 0)
    op.choice("scale", 1.0)
    x, places, heads = op[0], op[1], op.attr("num_heads")
    require(x.ndim in (3, 4), "an input of rank 3 or 4")
    batch, length = x.shape[0], x.shape[-2]
    if places.shape in ((), (1,)):
        places = g.add(g.reshape(cast(g, places, "int64"), (1, 1)), g.arange(length))
    else:
        require(places.shape == (batch, length), "position_ids for each token, or only the first")
    angles = looked_up(g, [op[2], op[3]], places)
    if x.ndim == 3 and not heads:
        require(not op.attr("rotary_embedding_dim"), "num_heads beside rotary_embedding_dim")
        heads = x.shape[2] // max(2 * op[2].shape[1], 1)
    return _embedded(g, op, angles, heads)


CONVERTERS: dict[str, Converter] = {
    "RotaryEmbedding": rotary_embedding,
    "com.microsoft.RotaryEmbedding": microsoft_rotary_embedding,
}
