"""The arguments of the commands that take a model."""

from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from nodegen.commands import option_values


def add_commands(commands: Any) -> None:
    """Add each command that takes a model to the command line."""
    _add_run(commands)
    _add_dump(commands)
    _add_view(commands)
    _add_compare(commands)
    _add_simulate(commands)
    _add_quantize(commands)
    _add_bundle(commands)
    _add_opt(commands)


def _add_run(commands: Any) -> None:
    parser = _command_on_model(commands, "run", "run a model and describe its outputs")
    parser.description = (
        "Compile a model and run it once. For each output it prints the type and the elements, or "
        "the least, the mean and the greatest if there are more than 8. Each input needs an "
        "--input, unless --seed asks for random values."
    )
    parser.add_argument(
        "--out",
        type=Path,
        metavar="FILE",
        help="write the outputs to this .npz file, with bfloat16 and narrow types widened",
    )
    _add_run_options(parser)
    _add_measuring_options(parser)


def _add_dump(commands: Any) -> None:
    about = "print a model's graph or IR after a compiler stage"
    parser = _command_on_model(commands, "dump", about)
    parser.description = (
        "Compile a model, and print it as it is after one stage of the compiler. It is a graph up "
        "to the stage `graph`, and IR from `irgen` on. With --full, the text can be saved as a "
        ".nodegen file, which the other commands take as a model."
    )
    add = parser.add_argument
    add(
        "--stage",
        default="ir",
        metavar="NAME",
        help="the pass after which to print, such as input, graph or ir (the default); an "
        "accelerator's last is transfers",
    )
    add(
        "--format",
        choices=("text", "dot", "svg"),
        default="text",
        help="print the text form (the default), a Graphviz file or an SVG picture",
    )
    add(
        "--full",
        action="store_true",
        help="print large constants too, so that the text can be read back",
    )
    _add_run_options(parser)
    _add_measuring_options(parser)


def _add_view(commands: Any) -> None:
    parser = _command_on_model(commands, "view", "write a page that shows a model and its memory")
    parser.description = (
        "Compile a model and write one HTML page about it. The page has a picture of the model "
        "after one stage, a picture of where its activations lie in memory, and its final IR."
    )
    add = parser.add_argument
    add(
        "--stage",
        metavar="NAME",
        help="the stage after which to draw (default graph, or ir if the model is a text of IR)",
    )
    add(
        "--out",
        type=Path,
        metavar="FILE",
        help="the page to write (default: the model's name with .html, in the current folder)",
    )
    add("--open", action="store_true", help="show the page in a browser")
    _add_run_options(parser)
    _add_measuring_options(parser)


def _add_compare(commands: Any) -> None:
    about = "name the first node at which a backend differs from the interpreter"
    parser = _command_on_model(commands, "compare", about)
    parser.description = (
        "Run a model on a backend, and check each of its nodes against the unoptimized "
        "interpreter. A device's encoded bytes are checked too. It exits with 0 if they agree. "
        "Otherwise it names the first node that differs, and exits with 1, as it does if there "
        "was nothing to check."
    )
    _add_run_options(parser, needs_backend=True)
    _add_host(parser)
    _add_tolerance(parser)
    add = parser.add_argument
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
    parser.description = (
        "Compile a model for an accelerator, and say which nodes stay on the host and why. Then "
        "encode the device's instructions, run those bytes on a simulator, and print the outputs "
        "and the cycles. It checks the results as `nodegen compare` does, and if they differ it "
        "writes nothing and exits with 1. With --input or --out, each input needs an --input, "
        "unless --seed asks for random values."
    )
    _add_run_options(parser, needs_backend=True)
    _add_host(parser)
    _add_tolerance(parser)
    add = parser.add_argument
    add("--out", type=Path, metavar="FILE", help="write the outputs to a .npz file")
    add(
        "--binary",
        type=Path,
        metavar="DIR",
        help="write the device's code, its listing, and the image of the host's memory to a folder",
    )
    add(
        "--vectors",
        type=Path,
        metavar="DIR",
        help="write test vectors for a hardware test bench to a folder, for Verilog's $readmemh",
    )
    add(
        "--steps",
        action="store_true",
        help="let the test vectors also hold what each instruction changes",
    )
    add("--trace", type=Path, metavar="FILE", help="write when each unit is busy as a Chrome trace")
    add(
        "--explain",
        type=option_values.at_least(0),
        default=3,
        metavar="N",
        help="say where the cycles go in the N slowest layers (default: 3)",
    )


def _add_quantize(commands: Any) -> None:
    parser = _command_on_model(commands, "quantize", "write a model with integer weights and ops")
    parser.description = (
        "Write a standard ONNX model whose convolutions and matrix products work on 8-bit "
        "integers. It runs the model on samples to find the range of each tensor, and then lists "
        "the nodes that lose the most accuracy. A saved --profile can take the place of the "
        "samples, and --weights-only needs neither. Dimensions that the model leaves open stay "
        "open, unless --shape fixes them."
    )
    add = parser.add_argument
    add("--out", type=Path, metavar="FILE", required=True, help="the ONNX model to write")
    add(
        "--samples",
        metavar="FILE",
        help="a .npz file with an array for each input, whose first axis counts the samples",
    )
    add_profile = parser.add_mutually_exclusive_group().add_argument
    add_profile(
        "--profile",
        type=Path,
        metavar="FILE",
        help="take the ranges from this file, which --save-profile wrote",
    )
    add_profile(
        "--save-profile",
        type=Path,
        metavar="FILE",
        help="also write what the samples showed to this JSON file, for later use with --profile",
    )
    _add_quantizer_choices(parser)
    add(
        "--report",
        type=option_values.at_least(0),
        default=10,
        metavar="N",
        help="list the N nodes with the largest errors (default 10); 0 skips measuring them",
    )
    _add_subject_options(parser)


def _add_quantizer_choices(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--backend",
        default="interpreter",
        metavar="NAME",
        help="use the types, scales and rounding that this device of a --pack can carry out",
    )
    add(
        "--max-error",
        type=option_values.share,
        metavar="SHARE",
        help="leave as few products in float as it takes to keep the relative error of each "
        "output below this, such as 0.02 or 2%%",
    )
    add(
        "--rounding",
        choices=("output", "nearest"),
        default="output",
        help="round weights to keep each layer's output on the samples (the default), or each "
        "to its nearest level",
    )
    add(
        "--method",
        choices=("headroom", "range", "percentile", "error"),
        default="headroom",
        help="how to choose an activation's range: add to it where the samples were few (the "
        "default), keep it as it is, cut off the rarest values at each end, or cut it where the "
        "squared error is least",
    )
    add(
        "--percentile",
        type=float,
        default=99.99,
        metavar="PERCENT",
        help="for --method percentile; the default, 99.99, clips 0.01%% of values at each end",
    )
    add(
        "--scheme",
        type=lambda word: word.replace("-", "_"),
        choices=("asymmetric", "symmetric", "power_of_two"),
        default="asymmetric",
        help="allow any zero point (the default), make every zero point 0, or also make every "
        "scale a power of two",
    )
    add(
        "--per-tensor",
        dest="per_channel",
        action="store_false",
        help="give 8-bit weights one scale for the whole tensor, and not one for each channel",
    )
    add(
        "--no-equalize",
        dest="equalize",
        action="store_false",
        help="do not even out the sizes of the channels that a product reads",
    )
    add(
        "--weights-only",
        type=int,
        choices=(8, 4),
        help="quantize only the weights, to this many bits, and leave activations in float",
    )
    add(
        "--block-size",
        type=option_values.at_least(2),
        default=32,
        metavar="N",
        help="how many 4-bit weights share a scale (default 32)",
    )
    _add_names(parser, "--keep-float", "the nodes, or the kinds of op, to leave in float")


def _add_bundle(commands: Any) -> None:
    about = "write a model as a folder of C that builds and runs without Python"
    parser = _command_on_model(commands, "bundle", about)
    parser.description = (
        "Write a model as a folder with C sources, a header, the weights and a Makefile. Running "
        "`make` there builds a library and a sample program that need no Python. Each dimension "
        "that the model leaves open needs a --shape or a --bound. An earlier bundle of the same "
        "name is replaced, and other files in the folder are left alone."
    )
    add = parser.add_argument
    add("--out", type=Path, metavar="DIR", required=True, help="the folder to write")
    add(
        "--backend",
        default="c",
        metavar="NAME",
        help="an accelerator of a --pack, which then runs what it can (default: c, the CPU alone)",
    )
    add(
        "--name",
        default="net",
        help="what the names of the bundle's files and C functions start with (default net)",
    )
    add(
        "--bound",
        action="append",
        default=[],
        type=option_values.bound,
        metavar="NAME=[MIN..]MAX",
        help="let a size vary within these bounds, as in tokens=1..512; may be repeated",
    )
    add(
        "--threads",
        type=option_values.at_least(1),
        metavar="N",
        help="the most threads that a run uses (default: as many as this machine has cores)",
    )
    add(
        "--compiler",
        metavar="COMMAND",
        help="GCC or Clang with its flags, which may be for another machine (default: $CC or cc)",
    )
    add(
        "--precision",
        choices=("float32", "bfloat16"),
        default="float32",
        help="the type to which matrix products may round their inputs (default float32)",
    )
    add(
        "--embed-weights",
        action="store_true",
        help="compile the weights into the library, so that it reads no file",
    )
    add(
        "--plain",
        action="store_true",
        help="write scalar C with embedded weights, for a device with no operating system",
    )
    _add_subject_options(parser)


def _add_opt(commands: Any) -> None:
    parser = commands.add_parser(
        "opt",
        help="run chosen passes on the text form, and print it",
        description="Read a module or IR in the text form, run just the passes that you name, and "
        "print the result in the same form. Use it to see what one pass does, or to test one. "
        "Without --passes, it only checks the text and prints it again.",
    )
    parser.add_argument("file", metavar="FILE", help="the text to read, or - for standard input")
    _add_names(parser, "--passes", "the passes and rules to run, in this order")
    _add_pipeline_options(parser)
    _add_statistics(parser)


def _command_on_model(commands: Any, name: str, help: str) -> ArgumentParser:
    """A command with the arguments MODEL and `--shape`."""
    parser: ArgumentParser = commands.add_parser(name, help=help)
    add = parser.add_argument
    add(
        "model",
        type=Path,
        metavar="MODEL",
        help="an ONNX model, a saved module, a .nodegen text, or a .pt2 file of PyTorch",
    )
    add(
        "--shape",
        action="append",
        default=[],
        type=option_values.shape,
        metavar="NAME=SIZES",
        help="the size of an open dimension, as in batch=2, or the shape of an input, as in "
        "x=2,3; may be repeated",
    )
    return parser


def _add_run_options(parser: ArgumentParser, needs_backend: bool | None = False) -> None:
    add = parser.add_argument
    add(
        "--input",
        action="append",
        default=[],
        metavar="[NAME=]FILE",
        help="a .npy file for the input NAME, which is the file's own name by default, or a .npz "
        "file with arrays that are named after inputs; may be repeated",
    )
    add(
        "--seed",
        type=option_values.at_least(0),
        metavar="N",
        help="give random values from this seed to the inputs that no file gives; a check or a "
        "profile does that unasked, from 0",
    )
    _add_pipeline_options(parser, needs_backend)
    add(
        "--no-optimize",
        dest="optimize",
        action="store_false",
        help="run only the passes that a program cannot do without",
    )


def _add_measuring_options(parser: ArgumentParser) -> None:
    _add_statistics(parser)
    add = parser.add_argument
    add("--profile", action="store_true", help="run the model, and list its slowest instructions")
    add(
        "--runs",
        type=option_values.at_least(1),
        default=5,
        metavar="N",
        help="how many runs --profile and --trace measure (default 5)",
    )
    add(
        "--trace",
        type=Path,
        metavar="FILE",
        help="run the model, and write each instruction's times to this file as a Chrome trace",
    )


def _add_host(parser: ArgumentParser) -> None:
    about = "what runs the nodes that an accelerator cannot"
    parser.add_argument("--host", choices=("interpreter", "c"), help=about)


def _add_tolerance(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--tolerance",
        type=option_values.tolerance,
        metavar="ERROR",
        help="the relative error that one node's floats may have (default 1e-4 for float32)",
    )


def _add_subject_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--pack",
        action="append",
        default=[],
        metavar="PACKAGE",
        help="also use the ops, rules and backends of this generated package, which is looked for "
        "in the current folder first; may be repeated",
    )
    add(
        "--function",
        metavar="NAME",
        help="the function to work on, if the module has several (default main, or all for opt)",
    )


def _add_pipeline_options(parser: ArgumentParser, needs_backend: bool | None = False) -> None:
    """If `needs_backend` is None, the command has no --backend."""
    _add_subject_options(parser)
    default = "" if needs_backend else " (the default)"
    if needs_backend is not None:
        parser.add_argument(
            "--backend",
            required=needs_backend,
            default="interpreter",
            metavar="NAME",
            help=f"the backend to compile for: interpreter{default}, c, or one from a --pack",
        )
    _add_names(parser, "--skip", "the stages, passes or rules to leave out")


def _add_statistics(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--statistics",
        action="store_true",
        help="print each pass's time, and how often each rule fired, to standard error",
    )


def _add_names(parser: ArgumentParser, flag: str, help: str) -> None:
    """A flag that takes names with commas between them."""
    parser.add_argument(
        flag, action="extend", default=[], type=option_values.names, metavar="A,B", help=help
    )
