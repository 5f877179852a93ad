"""`nodegen quantize`: writes a standard model with integer weights and ops."""

from argparse import Namespace
from collections.abc import Mapping
from typing import Any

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
from nodegen_runtime.tensor import Array
from nodegen_toolkit.quantization import Profile, QuantizationError, Report, calibrate, quantize


def run(args: Namespace) -> int:
    _check(args)
    with reporting(), progress_bar(desc="loading") as bar:
        # This one needs the onnx extra, and says so.
        from nodegen_toolkit.onnx import export

        show = progress_on(bar)
        profile = args.profile and Profile.load(args.profile)
        samples = args.samples and read_arrays([args.samples])
        declared = read_declared(args.model).shapes
        subject = load_subject(args, _shapes(args, declared, samples), {})
        function = require_graph(subject, args.model, "quantized")
        if args.save_profile:
            profile = calibrate(function, samples, equalize=args.equalize, progress=show)
            profile.save(args.save_profile)
        report = Report() if samples is not None and args.report else None
        options = ("method", "percentile", "scheme", "per_channel", "weights_only", "block_size")
        quantized = quantize(
            function,
            samples,
            profile=profile,
            equalize=args.equalize,
            keep_float=args.keep_float,
            report=report,
            progress=show,
            **{name: getattr(args, name) for name in options},
        )
        export(quantized, args.out)
    if report is not None:
        print(report.table(args.report))
    for name, type in quantized.inputs.items():
        if name in declared and _is_open(declared[name]):
            print(f"{args.out}: the input {name!r} is fixed as {type}")
    print(f"{args.out}: {args.out.stat().st_size:,} bytes")
    return 0


def _check(args: Namespace) -> None:
    """Refuse wrong options before the long work starts."""
    if not (args.samples or args.profile or args.weights_only):
        raise CommandError("error: give --samples, --profile or --weights-only")
    if args.weights_only and args.profile:
        raise CommandError("error: --weights-only has no use for a --profile")
    if args.save_profile and not args.samples:
        raise CommandError("error: --save-profile needs --samples")
    samples = paths_of([args.samples]) if args.samples else []
    check_destinations([args.out, args.save_profile], args.model, [*samples, args.profile])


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
