"""The arguments of `nodegen sweep`."""

from pathlib import Path
from typing import Any

from nodegen.commands import model_options, option_values


def add_commands(commands: Any) -> None:
    about = "compile a model for many values of a device's params, and report on them"
    parser = model_options._command_on_model(commands, "sweep", about)
    parser.description = (
        "Generate a device's package and compile a model for each combination of the values in "
        "--set. Write each point's modelled cycles, energy and area to points.csv, and a page with "
        "charts to report.html. A point that cannot be built says why. Run the same command again "
        "to go on after an interruption. The exit status is 1 if no point can be built."
    )
    add = parser.add_argument
    add("specs", nargs="+", type=Path, metavar="SPEC", help="a YAML file, or a folder of them")
    add(
        "--set",
        action="append",
        default=[],
        metavar="NAME=A,B",
        help="the values to try for one of the specs' `params`; may be repeated",
    )
    add("--out", type=Path, required=True, metavar="DIR", help="the folder to write")
    add(
        "--jobs",
        type=option_values.at_least(1),
        metavar="N",
        help="how many points to compile at a time (default: one for each core)",
    )
    add(
        "--package",
        metavar="NAME",
        help="the name under which the specs are generated, if the model or your Python refers to "
        "it (default: the device's name with _ops)",
    )
    model_options._add_run_options(parser, needs_backend=None)
    model_options._add_host(parser)
