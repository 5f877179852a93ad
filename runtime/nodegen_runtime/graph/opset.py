"""What a generated package tells the runtime about its ops."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from nodegen_runtime.errors import NodegenError
from nodegen_runtime.graph.node import Node

if TYPE_CHECKING:
    from nodegen_runtime.graph.builder import BaseGraphBuilder
    from nodegen_runtime.ir.builder import BaseIRBuilder
    from nodegen_runtime.ir.instruction import Instruction

INTERFACE_VERSIONS = (1,)


class Case(NamedTuple):
    """An IRGen case, called as `emit(irgen, builder, node)`. It may serve one backend only."""

    node: type[Node]
    emit: Callable[[Any, Any, Any], object]
    backend: str | None = None


class Rule(NamedTuple):
    """A rewrite, called as `apply(builder, node)`. It gives the node's replacement or None.

    A root is a node class, or the name of a trait such as `is_data_parallel`.
    """

    name: str
    roots: tuple[type[Node] | str, ...]
    apply: Callable[[Any, Any], Any]
    stage: str = "simplify"
    priority: int = 0
    backend: str | None = None


class Family(NamedTuple):
    """What one spec file defines."""

    nodes: Sequence[type[Node]] = ()
    instructions: Sequence[type[Instruction]] = ()
    values: Sequence[type] = ()
    cases: Sequence[Case] = ()


class OpSet:
    """The kind tables, IRGen cases, rewrites and backends of one generated package."""

    builder: type[BaseGraphBuilder]
    ir_builder: type[BaseIRBuilder]

    def __init__(
        self,
        name: str,
        extends: Sequence[OpSet],
        families: Sequence[Family],
        load_rules: Callable[[], Sequence[Rule]],
        backends: Mapping[str, str],
    ) -> None:
        self.name = name
        self.nodes = {cls.kind: cls for family in families for cls in family.nodes}
        self.instructions = {cls.kind: cls for family in families for cls in family.instructions}
        self.values = {cls.__name__: cls for family in families for cls in family.values}
        self.cases = [case for family in families for case in family.cases]
        self._load_rules = load_rules
        self.backends = backends
        inherited = {other: None for parent in extends for other in parent.lineage}
        self.lineage: tuple[OpSet, ...] = (*inherited, self)
        for cls in self.nodes.values():
            # The core's own nodes belong to no op set, though a spec may list them.
            if not cls.__module__.startswith(__package__):
                cls.opset = self

    @cached_property
    def rules(self) -> Sequence[Rule]:
        """Imported by the first compilation, which keeps importing an op set fast."""
        return self._load_rules()

    def __reduce__(self) -> tuple[Any, ...]:
        return _import_opset, (self.name,)

    def __repr__(self) -> str:
        return f"<op set {self.name}>"


def _import_opset(name: str) -> Any:
    import importlib

    return importlib.import_module(name).OPSET


def require_interface(package: str, version: int) -> None:
    """Refuse generated code that was written for another runtime."""
    if version not in INTERFACE_VERSIONS:
        raise NodegenError(
            f"{package} was generated for runtime interface {version}, but this runtime has "
            f"{INTERFACE_VERSIONS[-1]}; regenerate it with `nodegen generate`"
        )
