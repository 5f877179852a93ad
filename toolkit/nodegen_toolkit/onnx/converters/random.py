"""Ops that draw random numbers. ONNX does not say which, so they are not another runtime's."""

from collections.abc import Sequence

from nodegen_ops import GraphBuilder
from nodegen_runtime import Value
from nodegen_runtime.graph.signature import require
from nodegen_runtime.tensor import FLOAT, DTypeLike
from nodegen_toolkit.conversions import cast
from nodegen_toolkit.onnx.converters.common import reshape
from nodegen_toolkit.onnx.operator import Converter, Operator, Outputs
from nodegen_toolkit.onnx.tensors import dtype_of


def _drawn(g: GraphBuilder, op: Operator, shape: Sequence[int], dtype: DTypeLike) -> Value:
    draw, seed = g.random_normal if "Normal" in op.type else g.random_uniform, op.attr("seed")
    numbers, state = draw(op.random.take(seed), shape, dtype)
    op.random.give(state, seed)
    return numbers


def random(g: GraphBuilder, op: Operator) -> Outputs:
    code, like = op.attr("dtype"), op.get(0)
    dtype = op[0].dtype if code is None else dtype_of(code)
    require(dtype in FLOAT, "a float type")
    numbers = _drawn(g, op, like.shape if like else op.attr("shape"), dtype)
    if "Normal" in op.type:
        return g.add(g.mul(numbers, op.attr("scale")), op.attr("mean"))
    return g.add(g.mul(numbers, op.attr("high") - op.attr("low")), op.attr("low"))


def bernoulli(g: GraphBuilder, op: Operator) -> Outputs:
    """Draw ones with the given chances. ONNX's function body has them the wrong way round."""
    code, chances = op.attr("dtype"), cast(g, op[0], "float64")
    is_one = g.lt(_drawn(g, op, chances.shape, "float64"), chances)
    return cast(g, is_one, op[0].dtype if code is None else dtype_of(code))


def multinomial(g: GraphBuilder, op: Operator) -> Outputs:
    """Draw classes, by counting the cumulative chances at or below a uniform number."""
    require(op[0].ndim == 2, "logits of rank 2")
    batch, classes = op[0].shape
    ends = g.reshape(g.cumsum(g.softmax(cast(g, op[0], "float64")), 1), [batch, 1, classes])
    numbers = _drawn(g, op, [batch, op.attr("sample_size"), 1], "float64")
    # The sum may fall short of 1, and a last class without a chance must not make up for that.
    passed = g.le(ends, g.mul(numbers, g.amax(ends, [2], True)))
    return g.sum(cast(g, passed, dtype_of(op.attr("dtype"))), [2])


def dropout(g: GraphBuilder, op: Operator) -> Outputs:
    x, seed = op[0], op.attr("seed")
    op.ignore("ratio")
    if not op.static("training_mode"):
        return x, g.splat(x.shape, 1, "bool" if op.version >= 10 else x.dtype)
    ratio = cast(g, reshape(g, op[1], ()), x.dtype) if op.get(1) else 0.5
    result, mask, state = g.dropout(x, ratio, op.random.take(seed))
    op.random.give(state, seed)
    return result, mask


CONVERTERS: dict[str, Converter] = {
    "Bernoulli": bernoulli,
    "Dropout": dropout,
    "Multinomial": multinomial,
    "RandomNormal": random,
    "RandomNormalLike": random,
    "RandomUniform": random,
    "RandomUniformLike": random,
}
