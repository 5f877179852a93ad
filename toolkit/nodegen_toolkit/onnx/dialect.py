"""What a generated package can import: its op sets and their direct mappings."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

import numpy as np

from nodegen_ops import GraphBuilder
from nodegen_runtime import ModelError, Node, OpSet
from nodegen_runtime.fields import Member
from nodegen_toolkit.onnx.members import member_from_attribute
from nodegen_toolkit.onnx.operator import Operator, Outputs

STANDARD = "nodegen_ops"
"""The op set with whose builder the hand-written converters work."""


@dataclass(frozen=True)
class Direct:
    """Maps the ONNX op `op` of `domain` straight to the class `node`, as a spec's `onnx` key says.

    Generated code makes these. Inputs and results go by position, and members by name. The mapping
    holds in the opsets from `since` to `until`. `attributes` has ONNX's name for each member that
    is named otherwise, `members` those with a fixed value, and `defaults` the value of those that a
    model may leave out.
    """

    op: str
    node: type[Node]
    domain: str = ""
    since: int = 0
    until: int | None = None
    attributes: Mapping[str, str] = field(default_factory=dict)
    members: Mapping[str, Any] = field(default_factory=dict)
    defaults: Mapping[str, Any] = field(default_factory=dict)

    def covers(self, version: int) -> bool:
        """Whether the mapping holds in the opset `version` of its domain."""
        return self.since <= version and (self.until is None or version <= self.until)

    @property
    def is_from_pack(self) -> bool:
        """Whether the op is a pack's own, and not a standard one."""
        return self.node.opset is None or self.node.opset.name != STANDARD

    @property
    def sources(self) -> list[str]:
        """The names of the ONNX attributes and inputs that members are read from."""
        names = [member.name for member in self.node.member_fields]
        return [self.attributes.get(name, name) for name in names if name not in self.members]

    def __call__(self, g: GraphBuilder, op: Operator) -> Outputs:
        members = {member.name: self._member(member, op) for member in self.node.member_fields}
        taken = {op.position(source) for source in self.sources}
        rest = [op.get(index) for index in range(len(op.inputs)) if index not in taken]
        inputs: list[Any] = []
        fields = self.node.input_fields
        for each in fields:
            if each.variadic:
                count = max(len(rest) - (len(fields) - each.index - 1), 0)
                inputs.append(rest[:count])
            else:
                count = 1
                inputs.append(rest[0] if rest else None)
                if inputs[-1] is None and not each.optional:
                    raise ModelError(f"input {each.name!r} is missing")
            del rest[:count]
        if any(rest):
            raise ModelError(f"{self.node.kind} takes {len(fields)} inputs, found {len(op.inputs)}")
        return g.create(self.node, inputs, members).results

    def _member(self, member: Member[Any], op: Operator) -> Any:
        if member.name in self.members:
            return self.members[member.name]
        source = self.attributes.get(member.name, member.name)
        may_vary = member.type.name in ("dims", "unsigneds") and op.get(source) is not None
        found = op.sizes(source) if may_vary else op.static(source)
        if found is None:
            if member.name not in self.defaults:
                raise ModelError(f"attribute {source!r} is missing")
            return self.defaults[member.name]
        found = found.tolist() if isinstance(found, np.ndarray) else found
        return member_from_attribute(member.type, found)


class Dialect:
    """The op sets that a generated package imports models into, with their `Direct` mappings.

    Generated code makes one as `onnx.DIALECT`, from its `opset`, the dialects of the packages that
    it `extends`, and its own `mappings`. These go before the mappings of the packages that it
    extends.
    """

    def __init__(
        self, opset: OpSet, extends: Sequence[Dialect], mappings: Sequence[Direct] = ()
    ) -> None:
        self.opset = opset
        self.opsets: dict[str, OpSet] = {each.name: each for each in opset.lineage}
        self._mappings: dict[str, Sequence[Direct]] = {}
        for other in extends:
            self.opsets.update(other.opsets)
            self._mappings.update(other._mappings)
        self._mappings.setdefault(opset.name, mappings)
        self._by_op: dict[tuple[str, str], list[Direct]] = {}
        for group in reversed(self._mappings.values()):
            for each in group:
                self._by_op.setdefault((domain_of(each.domain), each.op), []).append(each)

    def with_packs(self, packs: Iterable[ModuleType]) -> Dialect:
        """A dialect that also has the op sets and mappings of `packs`, which go first."""
        others = []
        for pack in packs if isinstance(packs, Iterable) else [packs]:
            found = getattr(getattr(pack, "onnx", None), "DIALECT", None)
            if not isinstance(found, Dialect):
                raise ModelError(f"packs: expected an imported, generated package, found {pack!r}")
            others.append(found)
        return Dialect(self.opset, [self, *others]) if others else self

    def mappings_of(self, cls: type[Node]) -> list[Direct]:
        """The mappings to the node class `cls`."""
        return [each for group in self._mappings.values() for each in group if each.node is cls]

    def direct(self, domain: str, op: str, version: int) -> Direct | None:
        """The mapping for `op` in the opset `version` of `domain`, or None if there is none."""
        return next((d for d in self._by_op.get((domain, op), ()) if d.covers(version)), None)


def domain_of(name: str) -> str:
    """The domain of that name. The standard one is "", and may also be spelled "ai.onnx"."""
    return "" if name == "ai.onnx" else name
