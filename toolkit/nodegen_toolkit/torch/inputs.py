"""The sizes of an exported program's inputs."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from torch.export import ExportedProgram

import nodegen_runtime as rt
from nodegen_runtime.errors import choices
from nodegen_toolkit.torch.symbols import expression_of

Shapes: TypeAlias = Mapping[str, int | Sequence[int]]
"""The shapes of some inputs by their names, or single sizes by names such as `x_0`."""
_NO_BOUND = 1 << 31


def _fakes(program: ExportedProgram) -> dict[str, Any]:
    """The user's inputs that are tensors or numbers that vary."""
    nodes = program.graph.find_nodes(op="placeholder")
    given = {
        e.name: e.meta.get("val") for e in nodes if e.name in program.graph_signature.user_inputs
    }
    return {n: e for n, e in given.items() if hasattr(e, "shape") or expression_of(e) is not None}


def _axes(fake: Any) -> Sequence[Any]:
    """A number that varies is fed as the length of an empty tensor."""
    return fake.shape if hasattr(fake, "shape") else (fake, 0)


def _labels(program: ExportedProgram) -> dict[Any, str]:
    """Each symbol, called after the first input and axis that has it."""
    labels: dict[Any, str] = {}
    for name, fake in _fakes(program).items():
        for axis, size in enumerate(_axes(fake)):
            for symbol in getattr(expression_of(size), "free_symbols", ()):
                labels.setdefault(symbol, f"{name}_{axis}")
    return labels


def declared_shapes(program: ExportedProgram) -> dict[str, list[int | str]]:
    """The shape of each input, with a name for each size that varies."""
    labels = _labels(program)
    return {
        name: [
            size if type(size) is int else labels.get(expression_of(size), f"{name}_{axis}")
            for axis, size in enumerate(_axes(fake))
        ]
        for name, fake in _fakes(program).items()
    }


def input_sizes(program: ExportedProgram, shapes: Shapes) -> dict[Any, int]:
    """A Dim for each symbol, or else the size that `shapes` gives it."""
    labels, fakes, sizes = _labels(program), _fakes(program), dict[Any, Any]()
    symbols = {label: symbol for symbol, label in labels.items()}
    for name, given in shapes.items():
        listed = [*given] if isinstance(given, Sequence) else [given]
        if name in symbols and len(listed) == 1:
            sizes[symbols[name]] = listed[0]
        elif name in fakes and len(listed) == len(_axes(fakes[name])):
            for theirs, size in zip(_axes(fakes[name]), listed, strict=True):
                if expression_of(theirs) in labels:
                    sizes[expression_of(theirs)] = size
                elif type(theirs) is int and theirs != size:
                    shape = declared_shapes(program)[name]
                    raise rt.ModelError(f"shapes: {name!r} was exported as {shape}, found {listed}")
        else:
            known = choices(name, [*fakes, *symbols])
            raise rt.ModelError(f"shapes: no input or size takes {name}={listed}; {known}")
    for symbol, label in labels.items():
        limits = program.range_constraints.get(symbol)
        # PyTorch reasons as if each size were at least 2, but lets a run have 0 and 1.
        low = int(limits.lower) if limits and limits.lower > 2 else 0
        high = int(limits.upper) if limits and limits.upper < _NO_BOUND else None
        if symbol not in sizes:
            sizes[symbol] = rt.Dim(label, high, min=low, example=_example(fakes, symbol, low, high))
        elif not low <= sizes[symbol] <= (_NO_BOUND if high is None else high):
            exported = f"from {low} to {high}" if high else f"from {low} on"
            raise rt.ModelError(f"shapes: {label} was exported for sizes {exported}")
    return sizes


def _example(fakes: Mapping[str, Any], symbol: Any, low: int, high: int | None) -> int:
    """The size that the program was exported with, if that is known."""
    sizes = [size for fake in fakes.values() for size in _axes(fake)]
    hints = [size.node.hint for size in sizes if expression_of(size) == symbol]
    return min(max(next(filter(None, hints), 2), low), high or _NO_BOUND)
