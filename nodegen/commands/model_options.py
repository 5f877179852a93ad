"""The arguments of the commands that take a model."""

from argparse import ArgumentParser, ArgumentTypeError
from pathlib import Path
from typing import Any


def add_commands(commands: Any) -> None:
    """Add each command that takes a model to the command line."""
    run = _model_command(commands, "run", "run a model and describe its outputs")
    run.add_argument("--out", type=Path, metavar="FILE", help="write the outputs to a .npz file")

    dump = _model_command(commands, "dump", "print a model's graph or IR after a compiler stage")
    dump.add_argument("--stage", default="ir", help="input, graph, ir or one between (default ir)")
    dump.add_argument("--format", choices=("text", "dot", "svg"), default="text")
    dump.add_argument(
        "--full",
        action="store_true",
        help="print large constants too, so that the text can be read back",
    )

    view = _model_command(commands, "view", "write a page that shows a model and its memory")
    view.add_argument("--stage", help="the stage to draw (default graph, or ir for a text of IR)")
    view.add_argument("--out", type=Path, metavar="FILE", help="default: the model's name, .html")
    view.add_argument("--open", action="store_true", help="show the page in a browser")

    _add_compare(commands)
    _add_simulate(commands)
    _add_quantize(commands)
    _add_bundle(commands)

    about = "run chosen passes on the text form, and print it"
    opt = commands.add_parser("opt", help=about, description=about)
    opt.add_argument("file", metavar="FILE", help="a module or IR as text, or - for standard input")
    _add_names(opt, "--passes", "the passes and rules to run, in this order")
    _add_pipeline_options(opt)
    _add_statistics(opt)


def _add_compare(commands: Any) -> None:
    about = "name the first node at which a backend differs from the interpreter"
    parser = _command_on_model(commands, "compare", about)
    _add_run_options(parser)
    _add_host(parser)
    add = parser.add_argument
    add(
        "--tolerance",
        type=_tolerance,
        metavar="ERROR",
        help="the relative error that one node's floats may have (default 1e-4 for float32)",
    )
    add(
        "--tensors",
        type=Path,
        metavar="FILE",
        help="write every value, the backend's and the interpreter's, to a .npz file",
    )
    add(
        "--reduce",
        type=Path,
        metavar="FILE",
        help="write a small graph that still differs to a .nodegen text, and its inputs beside it",
    )


def _add_simulate(commands: Any) -> None:
    about = "encode a model for an accelerator, run the binary, and report its cycles"
    parser = _command_on_model(commands, "simulate", about)
    _add_run_options(parser)
    add = parser.add_argument
    _add_host(parser)
    add("--out", type=Path, metavar="FILE", help="write the outputs to a .npz file")
    add("--binary", type=Path, metavar="DIR", help="write the code, its listing and its image")
    add("--vectors", type=Path, metavar="DIR", help="write test vectors for a hardware test bench")
    add("--trace", type=Path, metavar="FILE", help="write the cycles as a Chrome trace")


def _add_quantize(commands: Any) -> None:
    parser = _command_on_model(commands, "quantize", "write a model with integer weights and ops")
    parser.set_defaults(backend="interpreter")
    add = parser.add_argument
    add("--out", type=Path, metavar="FILE", required=True, help="the standard model to write")
    add(
        "--samples",
        metavar="FILE",
        help="a .npz file with an array for each input, whose first axis counts the samples",
    )
    profiles = parser.add_mutually_exclusive_group().add_argument
    profiles("--profile", type=Path, metavar="FILE", help="take the ranges from this saved profile")
    profiles("--save-profile", type=Path, metavar="FILE", help="also write the samples' profile")
    add(
        "--method",
        choices=("range", "percentile", "error"),
        default="range",
        help="keep a tensor's whole range (default), cut it by --percentile, or for least error",
    )
    add("--percentile", type=float, default=99.99, help="what each end keeps (default 99.99)")
    add(
        "--scheme",
        type=lambda word: word.replace("-", "_"),
        choices=("asymmetric", "symmetric", "power_of_two"),
        default="asymmetric",
        help="the scales and zero points to allow (default asymmetric)",
    )
    add("--per-tensor", dest="per_channel", action="store_false", help="one scale for all channels")
    add("--no-equalize", dest="equalize", action="store_false", help="leave channels uneven")
    add("--weights-only", type=int, choices=(8, 4), help="quantize just weights, to so many bits")
    add("--block-size", type=_at_least(2), default=32, help="4-bit weights to a scale (default 32)")
    _add_names(parser, "--keep-float", "nodes, or kinds of op, to leave in float")
    add(
        "--report",
        type=_at_least(0),
        default=10,
        metavar="N",
        help="list the N nodes with the largest errors (default 10); 0 measures none",
    )
    _add_subject_options(parser)


def _add_bundle(commands: Any) -> None:
    about = "write a model as a folder of C that builds and runs without Python"
    parser = _command_on_model(commands, "bundle", about)
    parser.set_defaults(backend="c")
    add = parser.add_argument
    add("--out", type=Path, metavar="DIR", required=True, help="the folder to write")
    add("--name", default="net", help="what its files and functions start with (default net)")
    add(
        "--bound",
        action="append",
        default=[],
        type=_bound,
        metavar="NAME=[MIN..]MAX",
        help="let a size vary within these bounds, as in tokens=1..512",
    )
    add("--threads", type=_at_least(1), help="default: as many as this machine has cores")
    add("--compiler", metavar="COMMAND", help="GCC or Clang for the target, with its flags")
    add(
        "--precision",
        choices=("float32", "bfloat16"),
        default="float32",
        help="what products may round their inputs to (default float32)",
    )
    add("--embed-weights", action="store_true", help="compile the weights in, and map no file")
    add(
        "--plain",
        action="store_true",
        help="scalar C with the weights in it, for a device with no threads or operating system",
    )
    _add_subject_options(parser)


def _command_on_model(commands: Any, name: str, help: str) -> ArgumentParser:
    parser: ArgumentParser = commands.add_parser(name, help=help, description=help)
    add = parser.add_argument
    add(
        "model", type=Path, metavar="MODEL", help="an ONNX model, a saved module or a .nodegen text"
    )
    add(
        "--shape",
        action="append",
        default=[],
        type=_shape,
        metavar="NAME=SIZES",
        help="a symbolic dimension's size or an input's shape, as in batch=2 or x=2,3",
    )
    return parser


def _model_command(commands: Any, name: str, help: str) -> ArgumentParser:
    """A command that compiles a model, and may run it."""
    parser = _command_on_model(commands, name, help)
    _add_run_options(parser)
    _add_statistics(parser)
    add = parser.add_argument
    add("--profile", action="store_true", help="time each instruction")
    add("--runs", type=_at_least(1), default=5, help="how many runs to profile (default 5)")
    add("--trace", type=Path, metavar="FILE", help="write the profile as a Chrome trace")
    return parser


def _add_run_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--input",
        action="append",
        default=[],
        metavar="[NAME=]FILE",
        help="a .npy file, named after the file by default, or a .npz; other inputs are random",
    )
    add("--seed", type=_at_least(0), default=0, help="for the random inputs")
    _add_pipeline_options(parser)
    add("--no-optimize", dest="optimize", action="store_false")


def _add_host(parser: ArgumentParser) -> None:
    about = "what runs the nodes that an accelerator cannot"
    parser.add_argument("--host", choices=("interpreter", "c"), help=about)


def _add_subject_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--pack", action="append", default=[], metavar="PACKAGE", help="also use this op set")
    add("--function", metavar="NAME", help="the function of a module that has several")


def _add_pipeline_options(parser: ArgumentParser) -> None:
    _add_subject_options(parser)
    add = parser.add_argument
    add("--backend", default="interpreter")
    _add_names(parser, "--skip", "stages, passes or rules to leave out")


def _add_statistics(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--statistics",
        action="store_true",
        help="report each pass's time and how often each rule fired",
    )


def _add_names(parser: ArgumentParser, flag: str, help: str) -> None:
    parser.add_argument(flag, action="extend", default=[], type=_names, metavar="A,B", help=help)


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def _shape(text: str) -> tuple[str, list[int]]:
    name, _, sizes = text.rpartition("=")
    parts = [part.strip() for part in sizes.split(",") if part]
    if not name or not all(part.isdecimal() for part in parts):
        raise ArgumentTypeError(f"expected NAME=SIZE or NAME=SIZE,SIZE,..., found {text!r}")
    return name, list(map(int, parts))


def _bound(text: str) -> tuple[str, tuple[int, int]]:
    name, _, sizes = text.rpartition("=")
    least, _, greatest = (part.strip() for part in sizes.rpartition(".."))
    least = least or "0"
    if not (name and least.isdecimal() and greatest.isdecimal() and int(least) <= int(greatest)):
        raise ArgumentTypeError(f"expected NAME=MAX or NAME=MIN..MAX, found {text!r}")
    return name, (int(least), int(greatest))


def _tolerance(text: str) -> float:
    try:
        if 0 <= float(text) < 1:
            return float(text)
    except ValueError:
        pass
    raise ArgumentTypeError(f"expected a number from 0 to below 1, found {text!r}")


def _at_least(least: int) -> Any:
    def integer(text: str) -> int:
        if int(text) < least:
            raise ArgumentTypeError(f"expected {least} or more, found {text}")
        return int(text)

    return integer
