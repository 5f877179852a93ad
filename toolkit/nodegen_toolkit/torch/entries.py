"""Finds the entries of the specs' `aten` that apply to an operator of PyTorch."""

from collections import defaultdict
from collections.abc import Sequence
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from nodegen_runtime import OpSet
from nodegen_runtime.opsets.opset import AtenEntry

TOLD_BY_THE_RESULT = frozenset(
    ["dtype", "layout", "device", "pin_memory", "memory_format", "keepdim", "requires_grad"]
)
"""The arguments that an entry need not name, since they only decide the type of the result."""


class Entries:
    """Those of some op sets, each with its own op set. A later op set goes first."""

    def __init__(self, opsets: Sequence[OpSet]) -> None:
        self._by_name = defaultdict[str, list[tuple[int, OpSet, AtenEntry]]](list)
        modules = [(each, f"{each.name}.aten") for each in reversed(opsets)]
        tables = [(each, import_module(name).ENTRIES) for each, name in modules if find_spec(name)]
        listed = [(opset, entry) for opset, entries in tables for entry in entries]
        for place, (opset, entry) in enumerate(listed):
            for name in entry.operators:
                self._by_name[name].append((place, opset, entry))
        self._found: dict[Any, list[tuple[OpSet, AtenEntry]]] = {}

    def of(self, operator: Any) -> list[tuple[OpSet, AtenEntry]]:
        """The entries that name an overload or its operator, and all of its arguments."""
        if operator not in self._found:
            schema = operator._schema
            needed = {each.name for each in schema.arguments} - TOLD_BY_THE_RESULT
            names = schema.name, f"{schema.name}.{operator._overloadname}"
            self._found[operator] = [
                (opset, entry)
                for _, opset, entry in sorted(e for name in names for e in self._by_name[name])
                if needed <= {*entry.tensors, *entry.others}
            ]
        return self._found[operator]
