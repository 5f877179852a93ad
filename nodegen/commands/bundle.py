"""`nodegen bundle`: writes a model as a folder of C."""

import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

import nodegen_ops
import nodegen_runtime as rt
from nodegen.commands.models import Declared, load_subject, read_declared, require_graph
from nodegen.commands.progress import progress_bar
from nodegen.commands.subjects import choose_backend, reporting
from nodegen.diagnostics import CommandError
from nodegen.spec.sources import require_fresh
from nodegen_runtime.errors import choices
from nodegen_runtime.names import Names
from nodegen_toolkit.c_backend import CBackend, bundle

_MOST_WARNINGS = 4


def run(args: Namespace) -> int:
    with reporting(), progress_bar(desc="loading") as bar:
        declared = read_declared(args)
        shapes, bounds = _shapes_and_bounds(args, declared)
        function = require_graph(load_subject(args, shapes, {}), args.model, "bundled")
        _repeat_outputs(function, declared.outputs)
        bar.set_description("bundling")
        backend: str | rt.Backend = args.backend
        if backend != CBackend.name:
            require_fresh(function.opsets)
            backend = choose_backend(function, args.backend, None)
        options = ("threads", "compiler", "precision", "embed_weights", "plain")
        written = bundle(
            function,
            args.out,
            args.name,
            backend=backend,
            bounds=bounds,
            **{name: getattr(args, name) for name in options},
        )
    for refusal in written.refusals[:_MOST_WARNINGS]:
        print(f"{args.out}: warning: {refusal}", file=sys.stderr)
    shared = f", beside {written.device_bytes:,} for the device" * bool(written.device_bytes)
    print(
        f"{args.out}: {written.weights_bytes:,} bytes of weights, "
        f"and {written.memory_bytes:,} bytes of memory for a run{shared}"
    )
    return 0


def _shapes_and_bounds(
    args: Namespace, declared: Declared
) -> tuple[dict[str, Any], dict[str, tuple[int, int]]]:
    """The shapes to load the model with, and the bounds that are left for `bundle`.

    A bound on an open dimension of a standard model becomes a Dim in those shapes.
    """
    given, bounds = dict(args.shape), dict(args.bound)
    if not declared.shapes or (declared.has_usual_shapes and not given and not bounds):
        return given, bounds
    # An open dimension with no name is called after its input and its axis.
    labelled = {
        input: [f"{input}_{axis}" if size == "?" else size for axis, size in enumerate(shape)]
        for input, shape in declared.shapes.items()
        if shape is not None
    }
    sizes = _open_sizes(args, labelled, list(declared.shapes))
    shapes = {
        input: [sizes.get(label, label) for label in labels] for input, labels in labelled.items()
    }
    shapes |= {name: shape for name, shape in given.items() if name in declared.shapes}
    return shapes, {name: bound for name, bound in bounds.items() if name not in sizes}


def _open_sizes(
    args: Namespace, labelled: dict[str, list[int | str]], inputs: list[str]
) -> dict[int | str, int]:
    """A number or a Dim for each open dimension of the inputs that have no whole `--shape`."""
    from nodegen_toolkit.onnx.inputs import dim_name

    given, bounds = dict(args.shape), dict(args.bound)
    known = [label for labels in labelled.values() for label in labels if isinstance(label, str)]
    for name in given:
        if name not in known and name not in inputs:
            hint = choices(name, dict.fromkeys([*inputs, *known]))
            raise CommandError(f"error: --shape: no input or dimension is named {name!r}; {hint}")
    # The whole shape of one input tells the dimensions that it shares with others.
    told = {
        label: size
        for input, labels in labelled.items()
        for label, size in zip(labels, given.get(input, ()), strict=False)
    }
    sizes: dict[int | str, int] = {}
    names = Names()
    for input in (each for each in labelled if each not in given):
        for label in labelled[input]:
            if not isinstance(label, str) or label in sizes:
                continue
            if label in bounds and label not in given:
                least, greatest = bounds[label]
                sizes[label] = rt.Dim(names.unique(dim_name(label)), greatest, min=least)
            elif label not in bounds and len(given.get(label, ())) == 1:
                sizes[label] = given[label][0]
            elif label in told and label not in given:
                sizes[label] = told[label]
            else:
                strays = [name for name in bounds if name not in known]
                raise _size_needed(args.model, input, label, strays)
    return sizes


def _size_needed(model: Path, input: str, label: str, strays: list[str]) -> CommandError:
    """The error for an open dimension. It notes `strays`, the bounds that may be mistyped."""
    note = "".join(f"; `--bound {name}` names no dimension of an input" for name in strays)
    return CommandError(
        f"{model}: error: input {input!r} has the open dimension {label!r}, so give either "
        f"`--bound {label}=MAX` or `--shape {label}=SIZE`{note}"
    )


def _repeat_outputs(function: rt.Function, listed: list[str]) -> None:
    """Give each repeat in a model's list of outputs a placeholder of its own, in that order.

    The sample program then takes a file for each entry of the list.
    """
    if len(set(listed)) == len(listed):
        return
    g, values, names = nodegen_ops.GraphBuilder(function), function.output_values, Names()
    for name in function.module.placeholders:
        names.unique(name)
    for node in function.effects:
        if isinstance(node, rt.SaveNode):
            function.erase(node)
    saved = set()
    for name in [*listed, *(each for each in values if each not in listed)]:
        g.save(names.unique(name) if name in saved else name, values[name])
        saved.add(name)
