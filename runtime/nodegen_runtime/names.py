"""Unique names for nodes, constants and buffers."""

import re


class Names:
    """A table that hands out each name once."""

    def __init__(self) -> None:
        self._taken: dict[str, int] = {}
        """For each name that is taken, the last number that was added to it."""

    def unique(self, wanted: str) -> str:
        """Take and return the name `wanted`, with a number added if it has been taken already."""
        taken, name = self._taken, wanted
        while name in taken:
            number = taken[wanted] = taken[wanted] + 1
            name = f"{wanted}_{number}"
        taken[name] = 0
        return name

    def legal(self, wanted: str) -> str:
        """Like `unique`, but with `_` for each character that is no ASCII letter, digit or dot."""
        if not (wanted.isidentifier() and wanted.isascii()):
            wanted = re.sub(r"[^A-Za-z0-9_.]", "_", wanted) or "_"
        return self.unique(wanted)
