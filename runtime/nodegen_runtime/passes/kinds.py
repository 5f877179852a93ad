"""The kinds of pass that a backend can put in a pipeline."""

from collections.abc import Callable
from dataclasses import dataclass, field

from nodegen_runtime.graph.module import Function
from nodegen_runtime.ir.function import IRFunction


@dataclass(frozen=True)
class Pass:
    """One step of the pipeline. Make a `GraphPass`, an `IRPass` or a `RuleStage`."""

    name: str
    """The name that `skip`, `run_passes`, observers and the statistics use."""
    required: bool = field(default=False, kw_only=True)
    """Whether the pass also runs with `optimize=False`."""


@dataclass(frozen=True)
class GraphPass(Pass):
    """A pass of your own over the graph. It goes before `irgen`."""

    run: Callable[[Function], object]
    """Called with the function, which it changes in place. The function is verified afterwards."""


@dataclass(frozen=True)
class IRPass(Pass):
    """A pass of your own over the IR. It goes after `irgen`."""

    run: Callable[[IRFunction], object]
    """Called with the IR function, which it changes in place. The IR is verified afterwards."""


@dataclass(frozen=True)
class RuleStage(Pass):
    """A pass that runs the rules whose `stage` is its name, until none applies."""

    alone: bool = False
    """Whether it runs without the rules of `simplify`, which go on in other later stages."""
