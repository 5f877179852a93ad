"""`nodegen dump`: prints a model as it is after one stage of the compiler."""

import sys
from argparse import Namespace
from collections.abc import Callable

from nodegen.commands.session import Session
from nodegen.commands.subjects import Subject, reporting
from nodegen_toolkit import pictures, text


def run(args: Namespace) -> int:
    with reporting():
        drawings: dict[str, Callable[[Subject], str]] = {
            "text": lambda subject: text.dumps(subject, whole=args.full).rstrip("\n"),
            "dot": pictures.to_dot,
            "svg": pictures.to_svg,
        }
        session = Session(args, None, drawings[args.format])
        print(session.picture)
        if table := session.profile():
            print(table, file=sys.stderr)
    return 0
