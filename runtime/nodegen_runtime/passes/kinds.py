"""The kinds of pass that a backend can put in a pipeline."""

from collections.abc import Callable
from dataclasses import dataclass, field

from nodegen_runtime.graph.module import Function
from nodegen_runtime.ir.function import IRFunction


@dataclass(frozen=True)
class Pass:
    """One step of the pipeline. A `required` one also runs with `optimize=False`."""

    name: str
    required: bool = field(default=False, kw_only=True)


@dataclass(frozen=True)
class GraphPass(Pass):
    """Calls `run(function)`, which changes the graph where it is."""

    run: Callable[[Function], object]


@dataclass(frozen=True)
class IRPass(Pass):
    """Calls `run(ir)`, which changes the IR where it is."""

    run: Callable[[IRFunction], object]


@dataclass(frozen=True)
class RuleStage(Pass):
    """Runs the rules whose `stage` is its name.

    Once `simplify` has run, its rules go on in each later stage that is not `alone`.
    """

    alone: bool = False
