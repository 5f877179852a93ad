"""`Pass`, and the constructors with which a backend makes passes of its own."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from operator import methodcaller
from typing import Any

from nodegen_runtime.graph.module import Function
from nodegen_runtime.ir.function import IRFunction


@dataclass(frozen=True)
class Pass:
    """One step of the pipeline. Make a `GraphPass`, an `IRPass` or a `RuleStage`."""

    name: str
    """The name that `skip`, `run_passes`, observers and the statistics use."""
    apply: Callable[[Any], object] = field(compare=False, repr=False)
    """Does the work. It is called with the `Compilation`."""
    _: KW_ONLY
    required: bool = False
    """Whether the pass also runs with `optimize=False`."""
    works_on_ir: bool = False


class GraphPass(Pass):
    """A pass of your own over the graph. It goes before `irgen`.

    `run` is called with the function, which it changes in place. That is verified afterwards.
    """

    def __init__(
        self, name: str, run: Callable[[Function], object], *, required: bool = False
    ) -> None:
        apply = methodcaller("run_custom", name, run)
        super().__init__(name, apply, required=required)


class IRPass(Pass):
    """A pass of your own over the IR. It goes after `irgen`.

    `run` is called with the IR function, which it changes in place. That is verified afterwards.
    """

    def __init__(
        self, name: str, run: Callable[[IRFunction], object], *, required: bool = False
    ) -> None:
        apply = methodcaller("run_custom", name, run)
        super().__init__(name, apply, required=required, works_on_ir=True)


class RuleStage(Pass):
    """A pass that runs the rules whose `stage` is its name, until none applies."""

    def __init__(self, name: str, alone: bool = False, *, required: bool = False) -> None:
        super().__init__(name, methodcaller("run_stage", name, alone), required=required)
        self.alone = alone
        """Whether it runs without the rules of `simplify`, which go on in other later stages."""
