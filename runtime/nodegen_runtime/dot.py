"""Writes Graphviz's language. Labels stay text whatever they hold."""

from collections.abc import Iterable


def quote(*lines: str) -> str:
    def escape(line: str) -> str:
        shown = "".join(c if c.isprintable() else " " for c in line[:120])
        return shown.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")

    return '"' + "\\n".join(escape(line) for line in lines if line) + '"'


def digraph(name: str, statements: Iterable[str]) -> str:
    style = [
        'node [shape=box, style="rounded,filled", fillcolor="#e8f0fe", fontname=Helvetica,'
        " fontsize=10]",
        'edge [fontname=Helvetica, fontsize=9, color="#5f6368"]',
    ]
    body = "".join(f"  {statement};\n" for statement in [*style, *statements])
    return f"digraph {quote(name)} {{\n{body}}}\n"
