"""Copies of functions, for tools that must leave the user's own as it is."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

import nodegen_runtime as rt
from nodegen_runtime.execution.feeds import read_sizes
from nodegen_runtime.graph.copying import dims_of, found_dims, pruned, with_sizes
from nodegen_runtime.passes.driver import prober
from nodegen_runtime.sizes.holders import dims_in
from nodegen_runtime.tensor import Array


def unused_placeholders(module: rt.Module) -> dict[str, rt.TensorType]:
    """The placeholders that no function uses, such as an input that an imported model ignores."""
    return {name: node.type for name, node in module.placeholders.items() if not node.result.uses}


def bound_weights(
    function: rt.Function, bindings: Mapping[str, Any] | None, error: type[rt.NodegenError]
) -> dict[str, Array]:
    """The bindings that are to become constants in place of the function's placeholders.

    Those are the ones that it does not write. Others, such as an optimizer's state, are passed
    over. It raises `error` for a binding that does not fit, or a trainable one that is missing.
    """
    if bindings is None:
        return {}
    if not isinstance(bindings, Mapping):
        raise error(f"bindings: expected Bindings, found {type(bindings).__name__}")
    weights, missing, written = {}, [], function.outputs
    for name, expected in (function.inputs | unused_placeholders(function.module)).items():
        if name in written:
            continue
        if name in bindings:
            if problem := _misfit(bindings[name], expected):
                raise error(f"binding {name!r}: {problem}")
            weights[name] = bindings[name]
        elif function.module.placeholders[name].trainable:
            missing.append(name)
    if missing:
        more = f" and {len(missing) - 1} more" if len(missing) > 1 else ""
        raise error(f"placeholder {missing[0]!r}{more}: it is trainable, but the bindings lack it")
    return weights


def _misfit(array: object, expected: rt.TensorType) -> str | None:
    """Why a binding cannot become a constant in place of a placeholder, if it cannot."""
    if dims_in([expected]):
        return f"a weight has fixed sizes, but the placeholder is {expected}"
    if not isinstance(array, np.ndarray | np.generic):
        return f"expected {expected}, found a {type(array).__name__}, not a NumPy array"
    if (array.dtype, array.shape) != (expected.dtype, expected.shape):
        return f"expected {expected}, found {array.dtype}{list(array.shape)}"
    return None


def private_copy(
    function: rt.Function,
    constants: Mapping[str, Array] | None = None,
    mapping: dict[rt.Value, rt.Value] | None = None,
    name: str | None = None,
) -> rt.Function:
    """The function in a new module, with its placeholders and the unused ones in their order.

    `constants` take the place of placeholders. `mapping` is filled with the copy of each value.
    """
    module, used = rt.Module(), set(function.storage())
    copies = {} if mapping is None else mapping
    for key, node in function.module.placeholders.items():
        if constants and key in constants:
            copies[node.result] = module.create_constant(key, constants[key], copy=False)
        elif node in used or not node.result.uses:
            copies[node.result] = module.adopt(node.result)
    copy = module.create_function(name or function.name)
    copy.add_copies(function, function.verify(), copies)
    return copy


def fixed_copy(
    function: rt.Function, feeds: Mapping[str, Array], externals: Mapping[str, Callable[..., Any]]
) -> tuple[rt.Function, dict[str, int]]:
    """A private copy for just the sizes of a run that is known to work, and those sizes."""
    dims = dims_of(function)
    if not dims:
        return private_copy(function), {}
    types = {name: node.type for name, node in function.module.placeholders.items()}
    sizes = prober(function, read_sizes(types, feeds, {}), feeds, externals).find_all()
    found = found_dims(function)
    # The node that finds a size goes on naming it.
    fixed = {n: rt.Dim(n, size, min=size) if n in found else size for n, size in sizes.items()}
    return with_sizes(pruned(function), dims | fixed), dict(sorted(sizes.items()))
