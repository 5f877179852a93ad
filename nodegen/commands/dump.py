"""`nodegen dump`."""

import sys
from argparse import Namespace
from operator import methodcaller

from nodegen.commands.models import Session, reporting


def run(args: Namespace) -> int:
    with reporting():
        session = Session(args, str if args.format == "text" else methodcaller(f"to_{args.format}"))
        print(session.picture)
        if table := session.profile():
            print(table, file=sys.stderr)
    return 0
