"""`nodegen quantize`: writes a standard model with integer weights and ops."""

from argparse import Namespace
from typing import Any

from nodegen.commands.arrays import name_and_path, read_arrays
from nodegen.commands.destinations import check_destinations
from nodegen.commands.models import load_subject, read_declared, require_graph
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
        subject = load_subject(args, _shapes(args, samples), {})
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
    print(f"{args.out}: {args.out.stat().st_size:,} bytes")
    return 0


def _check(args: Namespace) -> None:
    """What can be refused before the long work starts."""
    if not (args.samples or args.profile or args.weights_only):
        raise CommandError("error: give --samples, --profile or --weights-only")
    if args.save_profile and not args.samples:
        raise CommandError("error: --save-profile needs --samples")
    samples = args.samples and name_and_path(args.samples)[1]
    check_destinations([args.out, args.save_profile], read=[args.model, samples, args.profile])


def _shapes(args: Namespace, samples: dict[str, Array] | None) -> dict[str, Any]:
    """Those of `--shape`, and the samples' for each input that a standard model leaves open."""
    from nodegen_toolkit.onnx import inputs

    shapes: dict[str, Any] = dict(args.shape)
    if samples is None or not (declared := read_declared(args.model).shapes):
        return shapes
    for name, array in samples.items():
        if name not in declared:
            raise QuantizationError(
                f"samples: no input is named {name!r}; {choices(name, declared)}"
            )
        dims = declared[name]
        if name in shapes or (dims is not None and all(isinstance(dim, int) for dim in dims)):
            continue
        if dims is not None and array.ndim - len(dims) not in (0, 1):
            raise QuantizationError(
                f"samples of {name!r}: expected the shape {inputs.show(['samples', *dims])} or"
                f" {inputs.show(['samples', *dims[1:]])}, found {list(array.shape)}"
            )
        shapes[name] = array.shape[1:]
        if dims and len(dims) == array.ndim:
            batch = dims[0] if isinstance(dims[0], int) else shapes.get(dims[0], [1])[0]
            shapes[name] = (batch, *array.shape[1:])
    for name, dims in declared.items():
        if (
            name not in samples
            and name not in shapes
            and any(isinstance(dim, str) for dim in dims or "?")
        ):
            raise QuantizationError(f"samples: there are none for input {name!r}")
    return shapes
