"""Methods of the runtime's classes whose work is done in the toolkit, which loads on first use."""

from collections.abc import Callable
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


def _operator(method: str, *, is_reflected: bool = False) -> Callable[..., Any]:
    def apply(*operands: Any) -> Any:
        from nodegen_toolkit.arithmetic import applied

        return applied(method, *(operands[::-1] if is_reflected else operands))

    return apply


class Arithmetic:
    """The base of values, on which Python's arithmetic and indexing build the standard ops.

    Comparisons do not, since `==` is identity and any value counts as true.
    """

    __slots__ = ()
    __array_ufunc__ = __iter__ = None
    __add__, __radd__ = _operator("add"), _operator("add", is_reflected=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", is_reflected=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", is_reflected=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", is_reflected=True)
    __mod__, __rmod__ = _operator("remainder"), _operator("remainder", is_reflected=True)
    __pow__, __rpow__ = _operator("pow"), _operator("pow", is_reflected=True)
    __matmul__, __rmatmul__ = _operator("matmul"), _operator("matmul", is_reflected=True)
    __neg__, __abs__ = _operator("neg"), _operator("abs")

    def __getitem__(self: Any, key: Any) -> Any:
        from nodegen_toolkit.arithmetic import indexed

        return indexed(self, key)


def memory_svg(program: Any) -> str:
    from nodegen_toolkit import pictures

    return pictures.memory_svg(program)


def write_chrome_trace(path: Any, spans: list[tuple[Any, str, float, float]]) -> None:
    from nodegen_toolkit import traces

    traces.write_trace(path, [traces.Span(*span) for span in spans])
