"""`loads`: text to a module or to IR. Nothing that the text names is imported or executed."""

from collections.abc import Iterable, Iterator
from types import ModuleType

from nodegen_runtime import IRFunction, ModelError, Module, OpSet
from nodegen_runtime.sizes.guards import Recording
from nodegen_toolkit.text.graph_parser import GraphParser
from nodegen_toolkit.text.ir_parser import IRParser
from nodegen_toolkit.text.ops import STANDARD
from nodegen_toolkit.text.tokens import VERSION, Cursor


def loads(
    text: str, packs: Iterable[ModuleType | OpSet] = (), *, path: str = "<text>"
) -> Module | IRFunction:
    """Read the text form, and return the `Module` or the `IRFunction` that it holds.

    The text can use the standard ops and those of `packs`, which are generated packages. It never
    causes an import, and nothing in it is executed. A text that is not valid raises `ParseError`,
    whose message starts with `path`, the line and the column.
    """
    if not isinstance(text, str):
        raise ModelError(f"loads takes a string, found {type(text).__name__}")
    offered = {each.name: each for opset in (STANDARD, *_opsets(packs)) for each in opset.lineage}
    cursor = Cursor(text, path)
    if cursor.is_done:
        raise cursor.error("the text is empty")
    # Text without this line is of version 1, and always will be.
    if cursor.accept("nodegen"):
        if not cursor.accept(str(VERSION)):
            raise cursor.unexpected(f"version {VERSION} of the text form, which this nodegen reads")
        cursor.next_line()
    graphs = GraphParser(cursor, offered)
    while cursor.token == "module":
        graphs.read_block()
    if cursor.token != "ir":
        return graphs.read()
    # The checks of instructions compare sizes. `compile` makes them again, and keeps their guards.
    with Recording():
        return IRParser(cursor, offered, graphs.bodies, graphs.constants).read()


def _opsets(packs: Iterable[ModuleType | OpSet]) -> Iterator[OpSet]:
    for pack in packs if isinstance(packs, Iterable) and not isinstance(packs, str) else [packs]:
        opset = getattr(pack, "OPSET", pack)
        if not isinstance(opset, OpSet):
            raise ModelError(f"packs: expected an imported, generated package, found {pack!r}")
        yield opset
