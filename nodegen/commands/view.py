"""`nodegen view`: writes an HTML page about a model."""

import webbrowser
from argparse import Namespace
from html import escape
from pathlib import Path

from nodegen.commands.session import Session
from nodegen.commands.subjects import reporting
from nodegen_toolkit import pictures
from nodegen_toolkit.files import replacing
from nodegen_toolkit.files.destinations import check_chosen, is_sealed, sealed

_STYLE = (
    "body { font-family: system-ui, sans-serif; margin: 2em } "
    "section > div { overflow: auto; max-height: 85vh; border: 1px solid #ccc; padding: 1em }"
)


def run(args: Namespace) -> int:
    out = args.out or Path(f"{args.model.stem}.html")
    if args.out is None:
        check_chosen(out, is_sealed(out))
    with reporting():
        session = Session(args, out, pictures.to_svg)
        program = session.program
        sections = {
            f"After the stage {args.stage}": session.picture,
            f"The arena: {program.activation_bytes:,} bytes": pictures.memory_svg(program),
            "The IR": f"<pre>{escape(str(program.ir))}</pre>",
        }
        if table := session.profile():
            sections["Profile"] = f"<pre>{escape(table)}</pre>"
    title = escape(args.model.name)
    page = [
        f'<!doctype html><meta charset="utf-8"><title>{title}</title><style>{_STYLE}</style>',
        f"<h1>{title}</h1>",
        *(
            f"<section><h2>{escape(name)}</h2><div>{body}</div></section>"
            for name, body in sections.items()
        ),
    ]
    with replacing(out) as file:
        file.write(sealed("\n".join(page).encode(errors="replace")))
    print(out)
    if args.open:
        webbrowser.open(out.resolve().as_uri())
    return 0
