"""What a compilation spent its time on."""

from collections import Counter


class Statistics:
    """What a compilation spent its time on. Pass one to `compile`; `str` gives a table."""

    def __init__(self) -> None:
        self.passes: list[tuple[str, float]] = []
        """The name and the seconds of each pass that ran, in order."""
        self.rules: Counter[str] = Counter()
        """How often each rule fired, by name."""
        self.fallbacks: Counter[str] = Counter()
        """How often a Dim had to be fixed at one size, by its name and the cause."""

    def __str__(self) -> str:
        total = sum(seconds for _, seconds in self.passes)
        lines = [f"{'ms':>10} {'share':>6}  pass"]
        for name, seconds in [*self.passes, ("total", total)]:
            lines.append(f"{seconds * 1e3:10.3f} {seconds / (total or 1):6.1%}  {name}")
        lines += ["", f"{'fired':>10}  rule"]
        lines += [f"{count:10}  {name}" for name, count in self.rules.most_common()]
        if self.fallbacks:
            lines += ["", f"{'fixed':>10}  size"]
            lines += [f"{count:10}  {cause}" for cause, count in self.fallbacks.most_common()]
        return "\n".join(lines)
