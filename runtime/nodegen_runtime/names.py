"""Unique names for nodes, constants and buffers."""

import re


class Names:
    """Hands out each name once. A repeat gets a number."""

    def __init__(self) -> None:
        self._repeats: dict[str, int] = {}

    def unique(self, wanted: str) -> str:
        repeats, name = self._repeats, wanted
        while name in repeats:
            repeats[wanted] += 1
            name = f"{wanted}_{repeats[wanted]}"
        repeats[name] = 0
        return name

    def legal(self, wanted: str) -> str:
        """A unique name of ASCII letters, digits, dots and underscores."""
        if not (wanted.isidentifier() and wanted.isascii()):
            wanted = re.sub(r"[^A-Za-z0-9_.]", "_", wanted) or "_"
        return self.unique(wanted)
