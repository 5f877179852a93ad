"""Collects what one generated module needs to import, as its body is printed."""

import re
from collections.abc import Iterable

from nodegen.model import InstrDef, Kind, NodeDef, PyRef

_STANDARD = {
    "builtins": "import builtins",
    "math": "import math",
    "Sequence": "from collections.abc import Sequence",
}
_TYPING = ("TYPE_CHECKING", "Any", "Literal", "NamedTuple")
_BUILDERS = ("GraphBuilder", "IRBuilder")


class Imports:
    """The imports of one module of the op set `package`, which lies `depth` levels below that."""

    def __init__(self, package: str, family: str = "", depth: int = 1) -> None:
        self._package, self._family, self._dots = package, family, "." * depth
        self._used: set[str] = set()
        self._aliases: dict[str, str] = {}
        self._siblings: dict[str, set[str]] = {}

    def use(self, name: str) -> str:
        """A name from the standard library, NumPy or the package's builders."""
        self._used.update((name, "TYPE_CHECKING") if name in _BUILDERS else (name,))
        return name

    def ref(self, ref: PyRef | str) -> str:
        """How the module writes a dotted name.

        Its module is imported under an alias that starts with `_`, which no name from a spec can
        hide.
        """
        module, _, name = (ref if isinstance(ref, str) else ref.path).rpartition(".")
        if module not in self._aliases:
            alias = f"_{module.rpartition('.')[2].strip('_')}"
            while alias in self._aliases.values() or alias == "_node":
                alias += "_"
            self._aliases[module] = alias
        return f"{self._aliases[module]}.{name}"

    def cls(self, kind: Kind) -> str:
        """The class of a node or an instruction, wherever it is defined."""
        name = kind.name + ("Inst" if isinstance(kind, InstrDef) else "Node")
        if kind.handwritten:
            return self.ref(kind.handwritten)
        if kind.package != self._package:
            return self.ref(f"{kind.package}.{name}")
        if kind.family != self._family:
            self._siblings.setdefault(kind.family, set()).add(name)
        return name

    def classes(self, kinds: Iterable[Kind]) -> list[str]:
        return [self.cls(kind) for kind in kinds]

    def instruction_of(self, op: NodeDef) -> str:
        """The class of the instruction that an op's `compute` gives it."""
        return self.cls(
            InstrDef(name=op.name, at=op.at, package=op.package, family=op.family, method="")
        )

    def block(self, body: str) -> str:
        standard = [line for name, line in _STANDARD.items() if name in self._used]
        if typing := [name for name in _TYPING if name in self._used]:
            standard.append(f"from typing import {', '.join(typing)}")
        other = ["import numpy as np"] if "np" in self._used else []
        other += [f"import {module} as {alias}" for module, alias in sorted(self._aliases.items())]
        if re.search(r"\brt\.", body):
            other.append("import nodegen_runtime.opdef as rt")
        local = [
            f"from {self._dots}families.{family} import {', '.join(sorted(names))}"
            for family, names in sorted(self._siblings.items())
        ]
        builders = ", ".join(name for name in _BUILDERS if name in self._used)
        guarded = (
            [f"if TYPE_CHECKING:\n    from {self._dots}builder import {builders}"]
            if builders
            else []
        )
        return "\n\n".join("\n".join(part) for part in (standard, other, local, guarded) if part)
