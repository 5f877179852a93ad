"""Methods of the runtime's classes whose work is done in the toolkit, which loads on first use."""

from typing import Any


class Printable:
    """The base of modules, functions and IR, whose `str` is their text form."""

    def __str__(self: Any) -> str:
        from nodegen_toolkit import text

        return text.dumps(self, whole=False).rstrip("\n")


class Drawable(Printable):
    """The base of functions and IR, which also have pictures."""

    def to_dot(self: Any) -> str:
        """The nodes, or the instructions and their buffers, in Graphviz's language."""
        from nodegen_toolkit import pictures

        return pictures.to_dot(self)

    def to_svg(self: Any) -> str:
        """A picture of it, as the text of an SVG file. Jupyter shows that of a Function."""
        from nodegen_toolkit import pictures

        return pictures.to_svg(self)


def memory_svg(program: Any) -> str:
    from nodegen_toolkit import pictures

    return pictures.memory_svg(program)


def write_chrome_trace(path: Any, spans: list[tuple[Any, str, float, float]]) -> None:
    from nodegen_toolkit import traces

    traces.write_trace(path, [traces.Span(*span) for span in spans])
