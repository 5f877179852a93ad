"""Writes when instructions ran, in the JSON that chrome://tracing and Perfetto read."""

import json
from collections.abc import Iterable, Sequence
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import nodegen_runtime as rt
from nodegen_toolkit.files import replacing


class Span(NamedTuple):
    """One run of an instruction, with its times in microseconds. Each `row` is a line of bars."""

    inst: rt.Instruction
    category: str
    start: float
    duration: float
    row: int = 0


def write_trace(
    path: str | PathLike[str], spans: Iterable[Span], row_names: Sequence[str] = ()
) -> None:
    entries: list[dict[str, object]] = [
        {"name": "thread_name", "ph": "M", "pid": 0, "tid": row, "args": {"name": name}}
        for row, name in enumerate(row_names)
    ]
    for inst, category, start, duration, row in spans:
        when = {"ph": "X", "ts": start, "dur": duration, "pid": 0, "tid": row}
        about = {"instruction": repr(inst), "origins": rt.origins(inst)}
        entries.append({"name": inst.kind, "cat": category, **when, "args": about})
    with replacing(Path(path)) as file:
        file.write(json.dumps({"traceEvents": entries}).encode())
