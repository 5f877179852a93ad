"""Names for the things of a spec in a language that has rules of its own."""

import re


class UniqueNames:
    """Gives each thing its name, with underscores after it while that is `reserved` or taken."""

    def __init__(self, reserved: re.Pattern[str], prefix: str = "") -> None:
        self._reserved, self._prefix = reserved, prefix
        self._names: dict[tuple[str, ...], str] = {}
        self._taken: set[str] = set()

    def __call__(self, pattern: str, *parts: str) -> str:
        """The prefix, and then a pattern such as `memory_{}_bytes` with its parts."""
        return self._unique(self._prefix + pattern, *parts)

    def member(self, name: str) -> str:
        """A name inside a struct, which needs no prefix."""
        return self._unique("{}", name)

    def _unique(self, pattern: str, *parts: str) -> str:
        if (pattern, *parts) not in self._names:
            name = re.sub(r"\W", "_", pattern.format(*parts), flags=re.ASCII)
            while name in self._taken or self._reserved.fullmatch(name):
                name += "_"
            self._taken.add(name)
            self._names[pattern, *parts] = name
        return self._names[pattern, *parts]
