"""`nodegen quantize`: writes a standard model with integer weights and ops."""

from argparse import Namespace
from collections.abc import Mapping
from itertools import zip_longest
from typing import Any

import nodegen_runtime as rt
from nodegen.commands.arrays import paths_of, read_arrays
from nodegen.commands.models import (
    DeclaredShape,
    check_destinations,
    load_subject,
    read_declared,
    require_graph,
)
from nodegen.commands.progress import progress_bar, progress_on
from nodegen.commands.subjects import reporting
from nodegen.diagnostics import CommandError
from nodegen_runtime.errors import choices
from nodegen_runtime.names import Names
from nodegen_runtime.sizes.holders import dims_in
from nodegen_runtime.tensor import Array
from nodegen_toolkit.quantization import Profile, QuantizationError, Report, calibrate, quantize
from nodegen_toolkit.quantization.samples import Samples

_OPTIONS = (
    *("backend", "max_error", "rounding", "method", "percentile", "scheme", "per_channel"),
    *("equalize", "weights_only", "block_size", "keep_float"),
)


def run(args: Namespace) -> int:
    _check(args)
    with reporting(), progress_bar(desc="loading") as bar:
        # This one needs the onnx extra, and says so.
        from nodegen_toolkit.onnx import export

        show = progress_on(bar)
        profile = args.profile and Profile.load(args.profile)
        samples = args.samples and read_arrays([args.samples])
        declared = read_declared(args).shapes
        function, cause = _loaded(args, declared, samples)
        if args.save_profile:
            profile = calibrate(function, samples, equalize=args.equalize, progress=show)
            profile.save(args.save_profile)
        report = Report() if samples is not None and args.report else None
        quantized = quantize(
            function,
            samples,
            profile=profile,
            report=report,
            progress=show,
            **{name: getattr(args, name) for name in _OPTIONS},
        )
        varying = [name for name, type in quantized.inputs.items() if dims_in([type])]
        feeds = Samples(function, samples)[0] if samples else {}
        export(quantized, args.out, usual={e: feeds[e].shape for e in varying if e in feeds})
    if report is not None:
        print(report.table(args.report))
    for name, type in quantized.inputs.items():
        if name in declared and _is_open(declared[name]) and name not in varying:
            print(f"{args.out}: the input {name!r} is fixed as {type}{cause}")
    print(f"{args.out}: {args.out.stat().st_size:,} bytes")
    return 0


def _check(args: Namespace) -> None:
    """Refuse wrong options before the long work starts."""
    if not (args.samples or args.profile or args.weights_only):
        raise CommandError("error: give --samples, --profile or --weights-only")
    if args.weights_only and args.profile:
        raise CommandError("error: --weights-only has no use for a --profile")
    for flag, given in (("--save-profile", args.save_profile), ("--max-error", args.max_error)):
        if given and not args.samples:
            raise CommandError(f"error: {flag} needs --samples")
    samples = paths_of([args.samples]) if args.samples else []
    check_destinations([args.out, args.save_profile], args.model, [*samples, args.profile])


def _loaded(
    args: Namespace, declared: Mapping[str, DeclaredShape], samples: Mapping[str, Array] | None
) -> tuple[rt.Function, str]:
    """The model with its open dimensions, or else with the samples' sizes and the cause."""
    fixed, cause = _shapes(args, declared, samples), ""
    try:
        subject = load_subject(args, _varying(declared, dict(args.shape), fixed), {})
    except rt.ModelError as error:
        if samples is None or fixed == dict(args.shape):
            raise
        subject, cause = load_subject(args, fixed, {}), f", since it cannot vary: {error}"
    return require_graph(subject, args.model, "quantized"), cause


def _varying(
    declared: Mapping[str, DeclaredShape], given: Mapping[str, Any], fixed: Mapping[str, Any]
) -> dict[str, Any]:
    """The `given` shapes, with a Dim for each open dimension that they do not tell.

    The Dims have the sizes of the `fixed` shapes as their examples.
    """
    from nodegen_toolkit.onnx.inputs import dim_name

    sizes: dict[str, Any] = {name: shape[0] for name, shape in given.items() if len(shape) == 1}
    for input in given.keys() & declared.keys():
        sizes |= {
            e: n
            for e, n in zip(declared[input] or (), given[input], strict=False)
            if isinstance(e, str)
        }
    # An empty cache is no example, and then neither are the lengths that count it.
    has_examples = all(0 not in shape for shape in fixed.values())
    shapes, names, dims = dict(given), Names(), dict[tuple[str, int | None], rt.Dim]()
    for input, labels in declared.items():
        if input in given or not _is_open(labels):
            continue
        if labels is None:
            shapes |= {input: fixed[input]} if input in fixed else {}
            continue
        shapes[input] = list(labels)
        for axis, (label, size) in enumerate(zip_longest(labels, fixed.get(input, ()))):
            if isinstance(label, str):
                # Exporters do give one name to sizes that differ.
                key = f"{input}_{axis}" if label == "?" else label, size
                if key not in dims:
                    example = size if has_examples and size != 1 else None
                    dims[key] = rt.Dim(names.unique(dim_name(key[0])), example=example)
                shapes[input][axis] = sizes.get(key[0], dims[key])
    return shapes


def _shapes(
    args: Namespace, declared: Mapping[str, DeclaredShape], samples: Mapping[str, Array] | None
) -> dict[str, Any]:
    """The shapes of `--shape`, and that of the samples for each other input that is left open."""
    shapes: dict[str, Any] = dict(args.shape)
    if samples is None or not declared:
        return shapes
    for name in samples:
        if name not in declared:
            hint = choices(name, declared)
            raise QuantizationError(f"samples: no input is named {name!r}; {hint}")
    for name, dims in declared.items():
        if name not in shapes and _is_open(dims):
            if name not in samples:
                raise QuantizationError(f"samples: there are none for input {name!r}")
            shapes[name] = _shape_of_a_run(name, dims, samples[name], shapes)
    return shapes


def _is_open(dims: DeclaredShape) -> bool:
    return dims is None or any(isinstance(dim, str) for dim in dims)


def _shape_of_a_run(
    name: str, dims: DeclaredShape, array: Array, shapes: Mapping[str, Any]
) -> tuple[int, ...]:
    """An input's shape, from samples that are whole inputs or rows of a batch (of 1 by default)."""
    from nodegen_toolkit.onnx.inputs import show

    if dims is None or array.ndim == len(dims) + 1:
        return tuple(array.shape[1:])
    if array.ndim != len(dims):
        raise QuantizationError(
            f"samples of {name!r}: expected the shape {show(['samples', *dims])} or"
            f" {show(['samples', *dims[1:]])}, found {list(array.shape)}"
        )
    batch = dims[0] if isinstance(dims[0], int) else (shapes.get(dims[0]) or [1])[0]
    return (batch, *array.shape[1:])
