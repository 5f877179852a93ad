"""The command reference, as Markdown, from the parser of the command line."""

import argparse
from collections.abc import Iterator

from nodegen.cli import make_parser

_INTRODUCTION = """\
# Commands

`nodegen COMMAND --help` prints the same as this page, and `nodegen --version` prints the version.
A command exits with 0 if all is well, with 1 if it fails, and with 2 if it cannot read its
arguments."""


def command_parsers() -> dict[str, argparse.ArgumentParser]:
    """The parser of each command, by its name."""
    actions = make_parser()._actions
    (commands,) = (each for each in actions if isinstance(each, argparse._SubParsersAction))
    return dict(commands.choices)


def commands_page() -> str:
    parts = [_INTRODUCTION]
    for name, parser in command_parsers().items():
        parts += _section(name, parser)
    return "\n\n".join(parts) + "\n"


def _section(name: str, parser: argparse.ArgumentParser) -> Iterator[str]:
    arguments = [each for each in parser._actions if each.dest != "help"]
    needed = [_written(each) for each in arguments if each.required or not each.option_strings]
    options = ["[options]"] if len(needed) < len(arguments) else []
    yield f"## nodegen {name}"
    yield f"```console\n{' '.join(['nodegen', name, *needed, *options])}\n```"
    yield _described(parser.description, f"nodegen {name}")
    if arguments:
        yield "\n".join(["| Argument | Meaning |", "|---|---|", *map(_row, arguments)])


def _row(argument: argparse.Action) -> str:
    meaning = _described(argument.help, argument.dest)
    return f"| `{_written(argument)}` | {meaning} |"


def _written(argument: argparse.Action) -> str:
    """An argument as one types it, with a name or the choices for its value."""
    if argument.choices:
        value = "{" + ",".join(map(str, argument.choices)) + "}"
    else:
        value = str(argument.metavar or argument.dest.upper())
    if not argument.option_strings:
        return {"*": f"[{value} ...]", "+": f"{value} ..."}.get(str(argument.nargs), value)
    flag = argument.option_strings[-1]
    return flag if argument.nargs == 0 else f"{flag} {value}"


def _described(text: str | None, subject: str) -> str:
    """A help text as a sentence, with each flag in it shown as code."""
    if not text:
        raise SystemExit(f"{subject} needs a description")
    words = [_as_code(word) if word.startswith("--") else word for word in text.split()]
    sentence = " ".join(words).replace("%%", "%").removesuffix(".")
    return f"{sentence[0].upper()}{sentence[1:]}."


def _as_code(word: str) -> str:
    flag = word.rstrip(".,;:)")
    return f"`{flag}`{word.removeprefix(flag)}"
