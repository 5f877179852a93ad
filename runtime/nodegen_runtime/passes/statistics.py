"""What a compilation spent its time on."""

from collections import Counter


class Statistics:
    """`passes` holds each pass's name and seconds, and `rules` how often each rule fired."""

    def __init__(self) -> None:
        self.passes: list[tuple[str, float]] = []
        self.rules: Counter[str] = Counter()

    def __str__(self) -> str:
        total = sum(seconds for _, seconds in self.passes)
        lines = [f"{'ms':>10} {'share':>6}  pass"]
        for name, seconds in [*self.passes, ("total", total)]:
            lines.append(f"{seconds * 1e3:10.3f} {seconds / (total or 1):6.1%}  {name}")
        lines += ["", f"{'fired':>10}  rule"]
        lines += [f"{count:10}  {name}" for name, count in self.rules.most_common()]
        return "\n".join(lines)
