"""Shows where time went: the tables of a `Profile` and of `Statistics`."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from nodegen_runtime import Instruction, Statistics
from nodegen_runtime.operation import describe_origins

Events: TypeAlias = Sequence[tuple[Instruction, float, float]]
"""The instruction, its start and its duration in seconds, for each time that one ran."""
Engine: TypeAlias = Callable[[Instruction], str]
"""Gives the word for what ran an instruction."""


def profile_table(events: Events, engine: Engine, limit: int | None) -> str:
    """The median times of the `limit` slowest instructions, and the total for each kind."""
    times: dict[Instruction, list[float]] = {}
    for inst, _, duration in events:
        times.setdefault(inst, []).append(duration)
    medians = {inst: sorted(each)[len(each) // 2] for inst, each in times.items()}
    kinds: dict[tuple[str, str], list[float]] = {}
    for inst, seconds in medians.items():
        kinds.setdefault((engine(inst), inst.kind), []).append(seconds)
    total = sum(medians.values())

    def row(seconds: float, name: str, text: str) -> str:
        return f"{seconds * 1e3:10.3f} {seconds / (total or 1):6.1%}  {name:7} {text}"

    heading = f"{'ms':>10} {'share':>6}  {'engine':7} "
    lines = [heading + "instruction"]
    for inst in sorted(medians, key=medians.__getitem__, reverse=True)[:limit]:
        types = ", ".join(str(buffer.type) for buffer in inst.outputs[:3])
        text = f"{inst.kind} %{inst.name} {types}{describe_origins(inst)}"
        lines.append(row(medians[inst], engine(inst), text))
    lines += ["", heading + "kind"]
    for (name, kind), each in sorted(kinds.items(), key=lambda item: -sum(item[1])):
        lines.append(row(sum(each), name, f"{kind} x {len(each)}"))
    return "\n".join([*lines, row(total, "", "total")])


def statistics_table(statistics: Statistics) -> str:
    """The time of each pass, how often each rule fired, and why any size was fixed."""
    total = sum(seconds for _, seconds in statistics.passes)
    lines = [f"{'ms':>10} {'share':>6}  pass"]
    for name, seconds in [*statistics.passes, ("total", total)]:
        lines.append(f"{seconds * 1e3:10.3f} {seconds / (total or 1):6.1%}  {name}")
    lines += ["", f"{'fired':>10}  rule"]
    lines += [f"{count:10}  {name}" for name, count in statistics.rules.most_common()]
    if statistics.fallbacks:
        lines += ["", f"{'fixed':>10}  size"]
        lines += [f"{count:10}  {cause}" for cause, count in statistics.fallbacks.most_common()]
    return "\n".join(lines)
