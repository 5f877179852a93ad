"""Loads the MODEL of a command, and checks that the command will not write over its files."""

from argparse import Namespace
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import nodegen_ops
import nodegen_runtime as rt
from nodegen.commands.subjects import (
    TEXT_SUFFIX,
    Subject,
    choose_function,
    import_packs,
    read_text,
    reporting,
)
from nodegen.diagnostics import CommandError
from nodegen_runtime.tensor import Array
from nodegen_toolkit.files.destinations import check_named

DeclaredShape: TypeAlias = list[int | str] | None
"""It has a name for each open dimension, and is None if even the rank is open."""


class Declared(NamedTuple):
    """What a standard model says of its inputs and outputs. Other models have neither."""

    shapes: dict[str, DeclaredShape]
    outputs: list[str]
    has_usual_shapes: bool = False


def load_subject(args: Namespace, shapes: dict[str, Any], feeds: dict[str, Array]) -> Subject:
    """The function that `args` names. A standard model takes its shapes from the other two."""
    packs = import_packs(args.pack, args.backend)
    if _is_text(args.model):
        if args.shape:
            raise CommandError("error: a text has its shapes already, so it takes no --shape")
        found = read_text(str(args.model), packs, args.backend)
        return found if isinstance(found, rt.IRFunction) else choose_function(found, args.function)
    if _is_pt2(args.model):
        from nodegen_toolkit import torch

        # What the program changes from run to run becomes an input.
        loaded = torch.load(nodegen_ops.OPSET, args.model, shapes, packs, bindings=rt.Bindings())
        return choose_function(loaded, args.function)
    # These need the onnx extra, which a text does not.
    from nodegen_ops.onnx import DIALECT
    from nodegen_toolkit.onnx import load

    dialect = DIALECT.with_packs(packs)
    module = load(dialect, args.model, shapes, (), feeds)
    function = choose_function(module, args.function)
    for opset in dialect.opsets.values():
        function.attach(opset)
    return function


def read_declared(args: Namespace) -> Declared:
    path = args.model
    if _is_text(path):
        return Declared({}, [])
    if _is_pt2(path):
        from nodegen_toolkit.torch.inputs import declared_shapes
        from nodegen_toolkit.torch.loading import as_program, opsets_of

        opsets = opsets_of(nodegen_ops.OPSET, import_packs(args.pack, args.backend))
        return Declared({**declared_shapes(as_program(path, opsets))}, [], has_usual_shapes=True)
    from nodegen_toolkit.onnx import files, inputs, saved

    with files.naming(path):
        model = files.read_model(path)
    if saved.is_saved_module(model):
        return Declared({}, [])
    shapes = {info.name: inputs.declared_shape(info) for info in inputs.fed_inputs(model.graph)}
    with files.naming(path):
        has_usual_shapes = bool(inputs.usual_shapes(model))
    outputs = [info.name for info in model.graph.output]
    return Declared(shapes, outputs, has_usual_shapes)


def data_files(path: Path) -> list[Path]:
    """The files in which a model keeps its external data."""
    if _is_text(path) or _is_pt2(path):
        return []
    from nodegen_toolkit.onnx import files

    with reporting(), files.naming(path):
        return files.data_files(path)


def require_graph(subject: Subject, model: Path, done_to: str) -> rt.Function:
    if not isinstance(subject, rt.Function):
        raise CommandError(f"{model}: error: this is IR, and only a graph can be {done_to}")
    return subject


def _is_text(path: Path) -> bool:
    return path.suffix.lower() == TEXT_SUFFIX


def _is_pt2(path: Path) -> bool:
    return path.suffix.lower() == ".pt2"


def check_destinations(
    written: Iterable[Path | None],
    model: Path,
    read: Iterable[Path | None],
    new_folders: Sequence[Path] = (),
) -> None:
    """Refuse a file that cannot be written, or that would replace another of the command's.

    Those are the `model` with its external data, and the files in `read`. The command is going to
    make the `new_folders`.
    """
    paths = list(filter(None, written))
    # Only a file that exists can be the model's data, and finding those takes reading the model.
    data = data_files(model) if any(path.is_file() for path in paths) else []
    check_named(paths, [model, *data, *read, *new_folders])
    made = [folder.resolve() for folder in new_folders]
    for path in paths:
        if not path.resolve().parent.is_dir() and path.resolve().parent not in made:
            raise CommandError(f"{path}: error: its folder does not exist")
