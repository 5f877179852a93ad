"""The arguments of the commands that work on a device's code."""

from argparse import ArgumentParser
from pathlib import Path
from typing import Any


def add_commands(commands: Any) -> None:
    """Add each of these commands to the command line."""
    parser = commands.add_parser(
        "disassemble",
        help="print a listing of a device's code",
        description="Print a line for each instruction of a device's code, with its offset and its "
        "fields. `nodegen assemble` turns that listing into the same bytes. If the code is "
        "damaged, it prints the instructions before the damage, and exits with 1.",
    )
    _add_arguments(parser, "the code, or a folder with a code.bin", "the listing")
    parser = commands.add_parser(
        "assemble",
        help="turn a listing into a device's code",
        description="Encode each line of a listing as one instruction. A line has the name of the "
        "instruction and then any of its fields, as in `Add dest=0x40 n=4`. The other fields have "
        "bits of 0. An offset at the start of a line is ignored, and so is a comment after `#`.",
    )
    _add_arguments(parser, "the listing", "the code")
    parser = commands.add_parser(
        "cmodel",
        help="write a device as C that a test bench can call through DPI",
        description="Write a folder with a C model that decodes and runs a device's instructions, "
        "a SystemVerilog package that imports it through DPI, and a Makefile. An earlier model of "
        "the same package is replaced, and other files in the folder are left alone.",
    )
    _add_package(parser)
    parser.add_argument(
        "--out", type=Path, metavar="DIR", required=True, help="the folder to write"
    )


def _add_package(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("package", nargs="?", metavar="PACKAGE", help="the same as --pack")
    add(
        "--pack",
        metavar="PACKAGE",
        help="the generated package that has the instruction set, which is looked for in the "
        "current folder first (default: `out` of [tool.nodegen] in pyproject.toml)",
    )
    add("--backend", metavar="NAME", help="fail unless the package has this backend")


def _add_arguments(parser: ArgumentParser, given: str, written: str) -> None:
    _add_package(parser)
    add = parser.add_argument
    add("file", metavar="FILE", help=f"{given}, or - for standard input")
    add(
        "-o",
        "--out",
        type=Path,
        metavar="FILE",
        help=f"write {written} to this file, whole or not at all, and not to standard output",
    )
