"""Copies of functions, for tools that must leave the user's own as it is."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

import nodegen_runtime as rt
from nodegen_runtime.opdef import Array
from nodegen_runtime.tooling import (
    dims_in,
    dims_of,
    found_dims,
    prober,
    pruned,
    read_sizes,
    resized,
)


def unused_placeholders(module: rt.Module) -> dict[str, rt.TensorType]:
    """Those that no function reads or writes, such as an input that an imported model ignores."""
    return {name: node.type for name, node in module.placeholders.items() if not node.result.uses}


def misfit(array: object, expected: rt.TensorType) -> str | None:
    """Why a binding cannot become a constant in place of a placeholder, if it cannot."""
    if dims_in([expected]):
        return f"a weight has fixed sizes, but the placeholder is {expected}"
    if not isinstance(array, np.ndarray | np.generic):
        return f"expected {expected}, found a {type(array).__name__}, not a NumPy array"
    if (array.dtype, array.shape) != (expected.dtype, expected.shape):
        return f"expected {expected}, found {array.dtype}{list(array.shape)}"
    return None


def bound_constants(
    function: rt.Function, bindings: Mapping[str, Any], error: type[rt.NodegenError]
) -> dict[str, Array]:
    """A copy of each bound placeholder that the function only reads."""
    found, outputs = {}, function.outputs
    for name, type in function.inputs.items():
        if name in bindings and name not in outputs:
            if problem := misfit(bindings[name], type):
                raise error(f"binding {name!r}: {problem}")
            found[name] = np.array(bindings[name])
    return found


def private_copy(
    function: rt.Function,
    constants: Mapping[str, Array] | None = None,
    mapping: dict[rt.Value, rt.Value] | None = None,
) -> rt.Function:
    """The function in a new module, with its placeholders and the unused ones in their order.

    `constants` take the place of placeholders. `mapping` is filled with the copy of each value.
    """
    module, used = rt.Module(), set(function.storage())
    copies = {} if mapping is None else mapping
    for name, node in function.module.placeholders.items():
        if constants and name in constants:
            copies[node.result] = module.create_constant(name, constants[name], copy=False)
        elif node in used or not node.result.uses:
            copies[node.result] = module.adopt(node.result)
    copy = module.create_function(function.name)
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
    return resized(pruned(function), dims | fixed), dict(sorted(sizes.items()))
