"""`nodegen bundle`: writes a model as a folder of C."""

import sys
from argparse import Namespace
from typing import Any

import nodegen_runtime as rt
from nodegen.commands.models import load_subject, read_declared, require_graph
from nodegen.commands.progress import progress_bar
from nodegen.commands.subjects import reporting
from nodegen.diagnostics import CommandError
from nodegen_runtime.tooling import Names
from nodegen_toolkit.c_backend import bundle

_MOST_WARNINGS = 4


def run(args: Namespace) -> int:
    with reporting(), progress_bar(desc="loading") as bar:
        shapes, bounds = _shapes_and_bounds(args)
        function = require_graph(load_subject(args, shapes, {}), args.model, "bundled")
        bar.set_description("bundling")
        options = ("threads", "compiler", "precision", "embed_weights", "plain")
        written = bundle(
            function,
            args.out,
            args.name,
            bounds=bounds,
            **{name: getattr(args, name) for name in options},
        )
    for refusal in written.refusals[:_MOST_WARNINGS]:
        print(f"{args.out}: warning: {refusal}", file=sys.stderr)
    print(
        f"{args.out}: {written.weights_bytes:,} bytes of weights, "
        f"and {written.memory_bytes:,} bytes of memory for a run"
    )
    return 0


def _shapes_and_bounds(args: Namespace) -> tuple[dict[str, Any], dict[str, tuple[int, int]]]:
    """A bound on a standard model's open dimension makes a Dim of it. The others are left over."""
    given, bounds = dict(args.shape), dict(args.bound)
    declared, names = read_declared(args.model).shapes, Names()
    shapes: dict[str, Any] = {}
    sizes: dict[str, int] = {}
    for input, shape in declared.items():
        if shape is None or input in given:
            continue
        # An open dimension with no name is called after its input and its axis.
        labels = [f"{input}_{axis}" if each == "?" else each for axis, each in enumerate(shape)]
        # Another input's `--shape` may tell the sizes of one that has no flag of its own.
        if given and {*given, *bounds}.isdisjoint(labels):
            continue
        for label in labels:
            if isinstance(label, str) and label not in sizes:
                sizes[label] = _open_size(args, input, label, names)
        shapes[input] = [sizes[label] if isinstance(label, str) else label for label in labels]
    nameless = sizes.keys() - {each for shape in declared.values() for each in shape or ()}
    shapes |= {name: shape for name, shape in given.items() if name not in nameless}
    return shapes, {name: bound for name, bound in bounds.items() if name not in sizes}


def _open_size(args: Namespace, input: str, label: str, names: Names) -> int:
    from nodegen_toolkit.onnx.inputs import dim_name

    shapes, bounds = dict(args.shape), dict(args.bound)
    if (label in bounds) == (len(shapes.get(label, ())) == 1):
        raise CommandError(
            f"{args.model}: error: input {input!r} has the open dimension {label!r}, so give "
            f"either `--bound {label}=MAX` or `--shape {label}=SIZE`"
        )
    if label in bounds:
        least, greatest = bounds[label]
        return rt.Dim(names.unique(dim_name(label)), greatest, min=least)
    return int(shapes[label][0])
