"""Pictures of graphs, of the IR and of memory plans, as SVG and in Graphviz's language."""

from nodegen_runtime import Function, GraphError, IRFunction, Program
from nodegen_toolkit.pictures import arena, layered
from nodegen_toolkit.pictures.diagram import Diagram, graph_diagram, ir_diagram

__all__ = ["memory_svg", "to_dot", "to_svg"]


def to_dot(subject: Function | IRFunction) -> str:
    """Return a function's graph, or an IR function's instructions, in Graphviz's language.

    `subject` is a `Function`, or an `IRFunction` such as `program.ir`. It may be of any size.
    """
    return _diagram(subject).to_dot()


def to_svg(subject: Function | IRFunction) -> str:
    """Return an SVG picture of a function's graph, or of an IR function's instructions.

    `subject` is a `Function`, or an `IRFunction` such as `program.ir`. Graphviz is not needed.
    Raises `GraphError` if the subject is too large to lay out.
    """
    return layered.draw(_diagram(subject))


def memory_svg(program: Program) -> str:
    """Return an SVG picture of where and when each activation of `program` lives in its arena.

    Time runs to the right and addresses upwards. A dashed line marks the most bytes that are live
    at once.
    """
    if not isinstance(program, Program):
        raise GraphError(f"memory_svg takes a compiled program, found a {type(program).__name__}")
    return arena.draw(program.ir, program.plan)


def _diagram(subject: Function | IRFunction) -> Diagram:
    if isinstance(subject, Function):
        return graph_diagram(subject)
    if isinstance(subject, IRFunction):
        return ir_diagram(subject)
    raise GraphError(
        f"expected a function, or a program's `ir`, to draw; found a {type(subject).__name__}"
    )
