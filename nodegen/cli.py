"""The command line. A command's module is imported only when it runs."""

import atexit
import gc
import sys
from argparse import Action, ArgumentParser
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

from nodegen.commands import model_options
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

    generate = commands.add_parser("generate", help="generate a package from specs")
    generate.add_argument("specs", nargs="*", type=Path, metavar="SPEC", help="a file or a folder")
    generate.add_argument("--out", type=Path, metavar="DIR", help="the package's own folder")
    generate.add_argument("--reference", type=Path, metavar="FILE", help="also write Markdown docs")
    generate.add_argument("--strict", action="store_true", help="treat warnings as errors")
    mode = generate.add_mutually_exclusive_group()
    mode.add_argument("--check", action="store_true", help="write nothing; fail if out of date")
    mode.add_argument("--watch", action="store_true", help="generate whenever a spec changes")

    test = commands.add_parser("test", help="test every op and rule of a package from its spec")
    test.add_argument("package", metavar="PACKAGE")
    test.add_argument("--op", action="append", metavar="NAME", help="only this op or rule")
    test.add_argument("--seed", type=int, default=0)
    test.add_argument("--draws", type=int, default=20, help="random cases for each op")
    test.add_argument("--backend", help="also compare this backend with the interpreter")
    test.add_argument("--inherited", action="store_true", help="also the ops of what it extends")
    test.add_argument("--large", action="store_true", help="also draw sizes in the thousands")
    test.add_argument("--strict", action="store_true", help="fail if an entry never ran")

    init = commands.add_parser("init", help="start a project with its own ops")
    init.add_argument("folder", type=Path, metavar="DIR")

    commands.add_parser("schema", help="print the JSON Schema of spec files, for editors")
    model_options.add_commands(commands)
    return parser


@contextmanager
def _fewer_collections() -> Iterator[None]:
    """Modules, models and graphs stay, and Python would search them for garbage again and again.

    Young objects are still collected soon, while they are in the processor's cache.
    """
    thresholds = gc.get_threshold()
    gc.set_threshold(3_000, 100)
    atexit.register(gc.freeze)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


def main(argv: Sequence[str] | None = None) -> int:
    args = make_parser().parse_args(argv)
    try:
        with _fewer_collections():
            status: int = import_module(f"nodegen.commands.{args.command}").run(args)
    except CommandError as error:
        print(error, file=sys.stderr)
        return 1
    except BrokenPipeError:
        return 1
    except OSError as error:
        print(f"{error.filename or 'nodegen'}: error: {error.strerror or error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return status
