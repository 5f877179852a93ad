"""The arguments of the commands that work on specs and on the packages made from them."""

from pathlib import Path
from typing import Any


def add_commands(commands: Any) -> None:
    """Add each of these commands to the command line."""
    _add_generate(commands)
    _add_test(commands)

    init = commands.add_parser(
        "init",
        help="start a project with its own ops",
        description="Start a project with two sample ops, their tests and the generated package. "
        "It writes nothing if one of its files exists already.",
    )
    init.add_argument(
        "folder", type=Path, metavar="DIR", help="the project's folder, which also gives its name"
    )

    commands.add_parser(
        "schema",
        help="print the JSON Schema of spec files, for editors",
        description="Print the JSON Schema of spec files, with every key and its help. An editor "
        "that is given the schema can complete and check keys as you type.",
    )


def _add_generate(commands: Any) -> None:
    parser = commands.add_parser(
        "generate",
        help="generate a package from specs",
        description="Check YAML specs and write the Python package that they describe. Only files "
        "that have changed are written, and only files that nodegen generated are ever replaced "
        "or removed. Without SPEC and --out, it takes `specs`, `out` and `reference` from "
        "[tool.nodegen] in pyproject.toml.",
    )
    add = parser.add_argument
    add("specs", nargs="*", type=Path, metavar="SPEC", help="a YAML file, or a folder of them")
    add(
        "--out",
        type=Path,
        metavar="DIR",
        help="the folder to write, whose name is the name of the package",
    )
    add(
        "--reference",
        type=Path,
        metavar="FILE",
        help="also write a Markdown page that describes each op",
    )
    add(
        "--set",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="give one of the specs' `params` another value; may be repeated",
    )
    add("--strict", action="store_true", help="treat warnings as errors")
    add_mode = parser.add_mutually_exclusive_group().add_argument
    add_mode(
        "--check",
        action="store_true",
        help="write nothing, but show the differences and fail if the package is out of date",
    )
    add_mode(
        "--watch",
        action="store_true",
        help="keep running, and generate again whenever a spec changes",
    )


def _add_test(commands: Any) -> None:
    parser = commands.add_parser(
        "test",
        help="test every op and rule of a package from its spec",
        description="Test each op and rewrite rule of a generated package. It runs the examples "
        "in the specs, and then checks each entry on random cases that fit its signature. The "
        "exit status is 1 if an entry fails.",
    )
    add = parser.add_argument
    add("package", metavar="PACKAGE", help="the name by which the generated package is imported")
    add("--op", action="append", metavar="NAME", help="test only this op or rule; may be repeated")
    add("--seed", type=int, default=0, metavar="N", help="the seed of the random cases (default 0)")
    add(
        "--draws",
        type=int,
        metavar="N",
        help="how many random cases each op or rule gets (default 20), or with --device, how many "
        "programs that runs in all (default 200)",
    )
    add(
        "--device",
        metavar="COMMAND",
        help="also run random programs on a simulator or a board, as COMMAND CODE HOST_IN HOST_OUT",
    )
    add(
        "--timeout",
        type=float,
        default=30.0,
        metavar="SECONDS",
        help="how long the command of --device may take for one program (default 30)",
    )
    add("--backend", metavar="NAME", help="also compare this backend with the interpreter")
    add(
        "--inherited",
        action="store_true",
        help="also test the ops of the packages that this one extends",
    )
    add("--large", action="store_true", help="also draw cases with sizes in the thousands")
    add("--strict", action="store_true", help="fail if no case could be run for some op or rule")
