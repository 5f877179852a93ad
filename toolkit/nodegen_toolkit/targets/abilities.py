"""Keeps the optimizer's rules from turning what a device can do into what it cannot."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress

import nodegen_runtime as rt
from nodegen_runtime.sizes.holders import dims_in
from nodegen_toolkit.targets.compiler.analysis.machine import Machine
from nodegen_toolkit.targets.compiler.compiling import has_route
from nodegen_toolkit.targets.compiler.errors import Unsupported
from nodegen_toolkit.targets.compiler.layers.formulas import Formulas, is_constant
from nodegen_toolkit.targets.compiler.layers.outlines import outline_of


class Abilities:
    """Tells whether a device could run nodes, each by itself, by a case or by derived code."""

    def __init__(
        self,
        function: rt.Function,
        machine: Machine | None,
        has_case: Callable[[rt.Node], bool],
        is_open: Callable[[rt.Node], bool],
    ) -> None:
        self._machine, self._has_case, self._is_open = machine, has_case, is_open
        self._formulas = Formulas(function)
        self._known: dict[Hashable, bool] = {}

    def is_lost(self, root: rt.Node, values: Sequence[rt.Value], added: Sequence[rt.Node]) -> bool:
        """Whether the device loses work if `values`, of some `added` nodes, replace `root`.

        It does if it can run all nodes that go and not all that come. It also does if it can run a
        reduction that goes, and none that comes.
        """
        going = {root: None}
        for node in (stack := [root]):
            for source in (each.node for each in node.inputs if each not in values):
                users = [user for each in source.results for user in each.uses]
                if source not in going and all(each in going for each in users):
                    going[source] = None
                    stack.append(source)
        old, new = ([each for each in nodes if _computes(each)] for nodes in (going, added))
        if old and new and all(map(self._can_run, old)):
            return not all(map(self._can_run, new))
        old, new = ([e for e in own if not self._formulas.is_element_wise(e)] for own in (old, new))
        return bool(new) and any(map(self._can_run, old)) and not any(map(self._can_run, new))

    def _can_run(self, node: rt.Node) -> bool:
        if self._has_case(node):
            return True
        if self._machine is None or not self._is_open(node):
            return False
        if dims_in([*node.members.values(), *(e.shape for e in (*node.inputs, *node.results))]):
            return False
        key = outline_of([node])
        if key not in self._known:
            self._known[key] = False
            with suppress(Unsupported):
                formula = self._formulas.composed([node], node.results[0])
                self._known[key] = formula.result.size > 0 and has_route(self._machine, formula)
        return self._known[key]


def _computes(node: rt.Node) -> bool:
    """Whether a node does arithmetic when the program runs."""
    return bool(node.inputs) and not node._is_exact and not is_constant(node.results[0])
