"""Pictures of graphs, of the IR and of memory plans, as SVG and in Graphviz's language."""

from nodegen_runtime import Function, IRFunction, Program
from nodegen_toolkit.pictures import arena, layered
from nodegen_toolkit.pictures.diagram import Diagram
from nodegen_toolkit.pictures.graph import graph_diagram
from nodegen_toolkit.pictures.ir import ir_diagram

__all__ = ["memory_svg", "to_dot", "to_svg"]


def to_dot(subject: Function | IRFunction) -> str:
    return _diagram(subject).to_dot()


def to_svg(subject: Function | IRFunction) -> str:
    return layered.draw(_diagram(subject))


def memory_svg(program: Program) -> str:
    """Where and when each activation lives in the arena."""
    return arena.draw(program.ir, program.plan)


def _diagram(subject: Function | IRFunction) -> Diagram:
    return graph_diagram(subject) if isinstance(subject, Function) else ir_diagram(subject)
