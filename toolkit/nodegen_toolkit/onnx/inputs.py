"""Gives each input of a model a shape."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

import onnx

from nodegen_runtime import Dim, GraphError, ModelError
from nodegen_runtime.errors import choices
from nodegen_runtime.names import Names
from nodegen_runtime.tensor import Shape, as_shape

Shapes: TypeAlias = Mapping[str, int | Sequence[int]]
"""A size by the name of a symbolic dimension, or a shape by the name of an input.

A size may be a `Dim`, or an expression of some.
"""
Declared: TypeAlias = list[int | str] | None
_USUAL_SHAPES = "nodegen.usual_shapes"


def fed_inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    """The inputs that have no initializer."""
    constants = {tensor.name for tensor in graph.initializer}
    constants.update(sparse.values.name for sparse in graph.sparse_initializer)
    return [info for info in graph.input if info.name not in constants]


def declared_shape(info: onnx.ValueInfoProto) -> Declared:
    """Sizes, and names for the open dimensions. None if even the rank is open."""
    tensor = info.type.tensor_type
    if not tensor.HasField("shape"):
        return None
    return [
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or "?"
        for dim in tensor.shape.dim
    ]


def with_usual_shapes(model: onnx.ModelProto, shapes: Shapes) -> onnx.ModelProto:
    """Note in a model the shapes that its open inputs get if a reader gives none."""
    if shapes:
        model.metadata_props.add(key=_USUAL_SHAPES, value=json.dumps(shapes))
    return model


def usual_shapes(model: onnx.ModelProto) -> Shapes:
    """What `with_usual_shapes` noted, for the inputs that are still open."""
    text = next((each.value for each in model.metadata_props if each.key == _USUAL_SHAPES), "{}")
    try:
        noted = dict(json.loads(text))
    except (ValueError, TypeError, RecursionError):
        raise ModelError(f"its metadata {_USUAL_SHAPES!r} is no JSON object") from None
    declared = {info.name: declared_shape(info) or () for info in fed_inputs(model.graph)}
    are_open = {name for name, dims in declared.items() if any(isinstance(e, str) for e in dims)}
    return {name: shape for name, shape in noted.items() if name in are_open}


def input_shapes(inputs: Sequence[onnx.ValueInfoProto], shapes: Shapes) -> dict[str, Shape]:
    """The shape of each input. The error names every dimension that stays open."""
    declared = {info.name: declared_shape(info) for info in inputs}
    sizes, found = _split(declared, shapes)
    for name, shape in found.items():
        dims = declared[name]
        if dims is None:
            continue
        fits = all(isinstance(d, str) or d == size for d, size in zip(dims, shape, strict=False))
        if len(dims) != len(shape) or not fits:
            raise ModelError(f"input {name!r} expects shape {show(dims)}, found {list(shape)}")
        for dim, size in zip(dims, shape, strict=True):
            if isinstance(dim, str) and dim != "?":
                sizes.setdefault(dim, size)
    missing = []
    for name, dims in declared.items():
        if name in found:
            continue
        filled = [sizes.get(dim, dim) if isinstance(dim, str) else dim for dim in dims or ()]
        if dims is None or any(isinstance(dim, str) for dim in filled):
            missing.append(f"{name!r} is {'of unknown rank' if dims is None else show(filled)}")
        else:
            found[name] = tuple(dim for dim in filled if not isinstance(dim, str))
    if missing:
        raise ModelError(
            f"input {', '.join(missing)}; give a size for each named dimension or a shape for "
            "each of these inputs, with `--shape NAME=SIZES`, or with `shapes` in Python"
        )
    return found


def _split(
    declared: dict[str, Declared], shapes: Shapes
) -> tuple[dict[str, int], dict[str, Shape]]:
    symbols = {d: None for dims in declared.values() for d in dims or () if isinstance(d, str)}
    symbols.pop("?", None)
    sizes, whole = {}, {}
    if not isinstance(shapes, Mapping):
        raise ModelError(f"shapes: expected a mapping, found {shapes!r}")
    for name, given in shapes.items():
        if name not in declared and name not in symbols:
            known = choices(name, [*declared, *symbols])
            raise ModelError(f"shapes: no input or dimension is named {name!r}; {known}")
        try:
            dims = as_shape(given if isinstance(given, Iterable) else [given])
            if name in declared and isinstance(given, Iterable):
                whole[name] = dims
            elif name in symbols and len(dims) == 1:
                sizes[name] = dims[0]
            else:
                raise TypeError
        except (TypeError, GraphError):
            expected = "a list of sizes" if name in declared else "a size"
            raise ModelError(f"shapes: {name!r} expects {expected}, found {given!r}") from None
    return sizes, whole


def show(dims: Sequence[int | str]) -> str:
    return f"[{', '.join(map(str, dims))}]"


def dim_name(label: str) -> str:
    """The name of the Dim for a model's open dimension."""
    return re.sub(r"\W+|^(?=\d)", "_", label, flags=re.ASCII)


def varying_shapes(
    declared: Mapping[str, Declared], shapes: Mapping[str, Shape]
) -> dict[str, Shape]:
    """The shapes of a run, with a Dim for each open size that is more than 1.

    Sizes of 0 and 1 stay, since ops treat them differently from all others.
    """
    names, dims, varying = Names(), {}, {}
    for input, shape in shapes.items():
        sizes = list(shape)
        labels = declared[input] or ["?"] * len(shape)
        for axis, (label, size) in enumerate(zip(labels, shape, strict=False)):
            if isinstance(label, str) and size > 1:
                # Exporters do give one name to sizes that differ.
                key = (f"{input}_{axis}" if label == "?" else label, size)
                if key not in dims:
                    dims[key] = Dim(names.unique(dim_name(key[0])), example=size)
                sizes[axis] = dims[key]
        varying[input] = tuple(sizes)
    return varying
