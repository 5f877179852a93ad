"""The command line. A command's module is imported only when it runs."""

import atexit
import gc
import io
import os
import sys
import warnings
from argparse import Action, ArgumentParser
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

from nodegen.commands import code_options, model_options, spec_options, sweep_options
from nodegen.diagnostics import CommandError


class _Version(Action):
    """Looks the version up only when it is asked for, since that is slow."""

    def __call__(self, parser: ArgumentParser, *given: object, **options: object) -> None:
        from importlib.metadata import version

        print(f"nodegen {version('nodegen')}")
        parser.exit()


def make_parser() -> ArgumentParser:
    parser = ArgumentParser(prog="nodegen", description="One YAML entry is a whole op.")
    parser.add_argument("--version", action=_Version, nargs=0, help="print the version and exit")
    commands = parser.add_subparsers(dest="command", required=True)
    spec_options.add_commands(commands)
    model_options.add_commands(commands)
    sweep_options.add_commands(commands)
    code_options.add_commands(commands)
    _add_upgrade(commands)
    return parser


def _add_upgrade(commands: Any) -> None:
    parser = commands.add_parser(
        "upgrade",
        help="rewrite the pickles of an earlier release",
        description="Rewrite pickles that an earlier release wrote, in place, so that this release "
        "opens them. Your own objects in them are kept. Nothing that a file names is run, and your "
        "packs are not imported. Each file is replaced whole or left as it was.",
    )
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE", help="a file of pickles")


@contextmanager
def _fewer_collections() -> Iterator[None]:
    """Make the garbage collector look at old objects less often while a command runs.

    Most of what a command builds lives until it ends, so searching it again is wasted time. Young
    objects are still collected soon, while they are in the processor's cache.
    """
    thresholds = gc.get_threshold()
    gc.set_threshold(3_000, 100)
    atexit.register(gc.freeze)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


@contextmanager
def _plain_warnings() -> Iterator[None]:
    """Print each of Python's warnings once, without the line of source that raised it."""
    shown: set[str] = set()

    def show(message: Warning | str, *source: object, **more: object) -> None:
        if str(message) not in shown:
            shown.add(str(message))
            print(f"warning: {message}", file=sys.stderr)

    with warnings.catch_warnings():
        warnings.showwarning = show
        yield


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command that `argv` names, and give its exit status."""
    args = make_parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # What is printed may be saved and read again, and every file is read as UTF-8.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        with _fewer_collections(), _plain_warnings():
            status: int = import_module(f"nodegen.commands.{args.command}").run(args)
        # A full disk would otherwise show only as Python exits, too late for a clear message.
        print(end="", flush=True)
    except CommandError as error:
        print(error, file=sys.stderr)
        return 1
    except MemoryError as error:
        print(f"error: {str(error) or 'out of memory'}", file=sys.stderr)
        return 1
    except OSError as error:
        _drop_unwritable_output()
        if not isinstance(error, BrokenPipeError):
            place = error.filename or "nodegen"
            print(f"{place}: error: {error.strerror or error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return status


def _drop_unwritable_output() -> None:
    """Keep Python from trying again as it exits, and from reporting that failure too."""
    try:
        print(end="", flush=True)
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
