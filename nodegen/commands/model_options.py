"""The arguments of the commands that take a model."""

from argparse import ArgumentParser, ArgumentTypeError
from pathlib import Path
from typing import Any


def add_commands(commands: Any) -> None:
    """Add `run`, `dump` and `view` to the command line."""
    run = _model_command(commands, "run", "run a model and describe its outputs")
    run.add_argument("--out", type=Path, metavar="FILE", help="write the outputs to a .npz file")

    dump = _model_command(commands, "dump", "print a model's graph or IR after a compiler stage")
    dump.add_argument("--stage", default="ir", help="input, graph, ir or one between (default ir)")
    dump.add_argument("--format", choices=("text", "dot", "svg"), default="text")

    view = _model_command(commands, "view", "write a page that shows a model and its memory")
    view.add_argument("--stage", default="graph", help="the stage to draw (default graph)")
    view.add_argument("--out", type=Path, metavar="FILE", help="default: the model's name, .html")
    view.add_argument("--open", action="store_true", help="show the page in a browser")


def _model_command(commands: Any, name: str, help: str) -> ArgumentParser:
    parser: ArgumentParser = commands.add_parser(name, help=help, description=help)
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="an ONNX model or a saved module")
    add(
        "--input",
        action="append",
        default=[],
        metavar="[NAME=]FILE",
        help="a .npy file, named after the file by default, or a .npz; other inputs are random",
    )
    add(
        "--shape",
        action="append",
        default=[],
        type=_shape,
        metavar="NAME=SIZES",
        help="a symbolic dimension's size or an input's shape, as in batch=2 or x=2,3",
    )
    add("--seed", type=_at_least(0), default=0, help="for the random inputs")
    add("--pack", action="append", default=[], metavar="PACKAGE", help="also use this op set")
    add("--function", metavar="NAME", help="the function of a saved module that has several")
    add("--backend", default="interpreter")
    add("--no-optimize", dest="optimize", action="store_false")
    add("--profile", action="store_true", help="time each instruction")
    add("--runs", type=_at_least(1), default=5, help="how many runs to profile (default 5)")
    add("--trace", type=Path, metavar="FILE", help="write the profile as a Chrome trace")
    return parser


def _shape(text: str) -> tuple[str, list[int]]:
    name, _, sizes = text.rpartition("=")
    parts = [part.strip() for part in sizes.split(",") if part]
    if not name or not all(part.isdecimal() for part in parts):
        raise ArgumentTypeError(f"expected NAME=SIZE or NAME=SIZE,SIZE,..., found {text!r}")
    return name, list(map(int, parts))


def _at_least(least: int) -> Any:
    def integer(text: str) -> int:
        if int(text) < least:
            raise ArgumentTypeError(f"expected {least} or more, found {text}")
        return int(text)

    return integer
