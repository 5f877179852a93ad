"""The types of the results of a device's routine."""

import json
from collections.abc import Sequence

from nodegen_runtime.errors import GraphError
from nodegen_runtime.tensor import TensorType


def result_types(
    *inputs: TensorType | Sequence[TensorType], types: str, **members: str
) -> list[TensorType]:
    try:
        return [TensorType(dtype, shape) for dtype, shape in json.loads(types)]
    except (TypeError, ValueError):
        raise GraphError(f"`types` must list dtypes with shapes, found {types[:80]!r}") from None
