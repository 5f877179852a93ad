"""Checks what a run is given, and reads the sizes of Dims from it."""

from collections.abc import Container, Iterable, Mapping
from typing import Any

import numpy as np

from nodegen_runtime.dlpack import as_array
from nodegen_runtime.errors import RunError, SizeError, choices
from nodegen_runtime.execution.bindings import Bindings
from nodegen_runtime.sizes.size import Dim, Size
from nodegen_runtime.tensor import Array, TensorType


def bound_state(bindings: Bindings | None, types: Mapping[str, TensorType]) -> dict[str, Array]:
    """The arrays that are bound to some placeholders."""
    if bindings is None:
        return {}
    if not isinstance(bindings, Bindings):
        raise RunError(f"expected Bindings, found {type(bindings).__name__}")
    state = {name: bindings._arrays[name] for name in types if name in bindings._arrays}
    for name, array in state.items():
        _check("binding", name, types[name], array)
    return state


def check_feeds(
    feeds: Mapping[str, Any],
    state: Container[str],
    accepted: Mapping[str, TensorType],
    inputs: Mapping[str, TensorType],
) -> Mapping[str, Array]:
    """The feeds, with an array on the memory of each tensor of another library."""
    if not hasattr(feeds, "items"):
        raise RunError(f"feeds must map names to arrays, found {type(feeds).__name__}")
    arrays = {}
    for name, array in feeds.items():
        if name not in accepted:
            raise RunError(f"no placeholder is named {name!r}; {choices(name, inputs)}")
        if name in state:
            raise RunError(f"{name!r} is both fed and bound")
        try:
            arrays[name] = as_array(array)
        except ValueError as error:
            raise RunError(f"feed {name!r}: {error}") from None
        _check("feed", name, accepted[name], arrays[name])
    if missing := [name for name in inputs if name not in feeds and name not in state]:
        listed = ", ".join(f"{name!r} ({inputs[name]})" for name in missing)
        raise RunError(f"missing a feed or binding for {listed}")
    return arrays


def _check(what: str, name: str, expected: TensorType, array: Any) -> None:
    if not isinstance(array, (np.ndarray, np.generic)):
        found = f"a {type(array).__name__}, not a NumPy array or a DLPack tensor"
    elif array.dtype != expected.dtype or not _may_fit(expected.shape, array.shape):
        found = f"{array.dtype}{list(array.shape)}"
    else:
        return
    raise RunError(f"{what} {name!r}: expected {expected}, found {found}")


def _may_fit(expected: tuple[Any, ...], found: tuple[int, ...]) -> bool:
    if len(expected) != len(found):
        return False
    for wanted, size in zip(expected, found, strict=True):
        if type(wanted) is int and wanted != size:
            return False
    return True


def read_sizes(
    types: Mapping[str, TensorType], arrays: Mapping[str, Array], known: Mapping[str, int]
) -> dict[str, int]:
    """The size of each Dim by name: those that are `known`, and those that the arrays tell.

    `types` has the type of each of `arrays`. Raises RunError if the shapes disagree, and SizeError
    if a size is past its bounds.
    """
    sizes, sources = dict(known), {}
    formulas: list[tuple[str, int, Size, int]] = []
    for name, array in arrays.items():
        axes: Iterable[tuple[Any, int]] = zip(types[name].shape, array.shape, strict=True)
        for axis, (size, found) in enumerate(axes):
            if isinstance(size, Dim) and size.name not in sizes:
                check_bounds(size, found, f"axis {axis} of {name!r}")
                sizes[size.name], sources[size.name] = found, name
            elif isinstance(size, Size) and not (type(size) is Dim and sizes[size.name] == found):
                formulas.append((name, axis, size, found))
    for name, axis, size, found in sorted(formulas, key=lambda each: len(each[2].dims)):
        unknown = [dim for dim in size.dims.values() if dim.name not in sizes]
        if len(unknown) == 1:
            dim = unknown[0]
            sizes[dim.name], sources[dim.name] = _solved(size, dim, found, sizes), name
            check_bounds(dim, sizes[dim.name], f"axis {axis} of {name!r}")
        if len(unknown) > 1 or size.at(sizes) != found:
            told = [
                f"{each} is {sizes[each]}" + (f" in {sources[each]!r}" if each in sources else "")
                for each in size.dims
                if each in sizes
            ]
            raise RunError(
                f"axis {axis} of {name!r} has size {found}, but must be {size}, and "
                + (" and ".join(told) or "no feed tells those sizes")
            )
    return sizes


def _solved(size: Size, dim: Dim, found: int, sizes: Mapping[str, int]) -> int:
    """The Dim's size at which the other is `found`, if they grow in step, as `2 * n + 1` does."""
    low, high = (size.at({**sizes, dim.name: dim.example + step}) for step in (0, 1))
    return int(dim.example + (found - low) // (high - low or 1))


def check_bounds(dim: Dim, size: int, where: str) -> None:
    if size < dim.min:
        raise SizeError(f"{where}: {dim.name} is {size}, but its `min` is {dim.min}")
    if dim.max is not None and size > dim.max:
        raise SizeError(f"{where}: {dim.name} is {size}, past its `max` of {dim.max}")


def refusal(sizes: Mapping[str, int], reason: str) -> SizeError:
    """The error for sizes that no variant can be made for."""
    listed = ", ".join(f"{name} = {size}" for name, size in sizes.items())
    return SizeError(f"the function does not take {listed}: {reason}")
