"""Methods of the runtime's classes whose work is done in the toolkit, which loads on first use."""

from typing import Any


def to_text(subject: Any) -> str:
    from nodegen_toolkit import text

    return text.dumps(subject, whole=False).rstrip("\n")


def to_dot(subject: Any) -> str:
    from nodegen_toolkit import pictures

    return pictures.to_dot(subject)


def to_svg(subject: Any) -> str:
    from nodegen_toolkit import pictures

    return pictures.to_svg(subject)


def memory_svg(program: Any) -> str:
    from nodegen_toolkit import pictures

    return pictures.memory_svg(program)


def write_chrome_trace(path: Any, spans: list[tuple[Any, str, float, float]]) -> None:
    from nodegen_toolkit import traces

    traces.write_trace(path, [traces.Span(*span) for span in spans])
