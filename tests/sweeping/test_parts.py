"""The processes of a sweep, what it keeps, its Pareto front and its cells."""

import csv
import io
import os
import signal
from functools import partial

import pytest

from nodegen.diagnostics import CommandError
from nodegen.sweeping.grid import Point
from nodegen.sweeping.reports import Results, Row
from nodegen.sweeping.store import Store
from nodegen.sweeping.workers import Failure, in_processes


def test_a_call_that_fails_takes_no_other_with_it():
    calls = {
        "killed": partial(signal.raise_signal, signal.SIGKILL),
        "ends": partial(os._exit, 3),
        "memory": partial(bytearray, 1 << 60),
        "raises": partial(divmod, 1, 0),
        "fine": partial(pow, 2, 5),
    }
    found = dict(in_processes(calls, 2, ["nodegen.commands.sweep_point"]))
    assert found.pop("fine") == 32 and all(isinstance(each, Failure) for each in found.values())
    assert "killed, perhaps for lack of memory" in found["killed"].problem
    assert "status 3" in found["ends"].problem and "out of memory" in found["memory"].problem
    assert "ZeroDivisionError" in found["raises"].problem


def test_a_result_is_forgotten_with_its_code_or_if_it_is_damaged(tmp_path):
    model, rules = tmp_path / "model", tmp_path / "rules.py"
    model.write_text("a"), rules.write_text("b")
    opened = partial(Store, tmp_path / "out", [model], ())
    opened().put(["A=1", "B=2"], 7, [str(rules)])
    assert opened().get(["B=2", "A=1"]) == 7 and opened().get(["A=1", "B=3"]) is None
    rules.write_text("bb")
    assert opened().get(["A=1", "B=2"]) is None
    opened().put([], 8, [])
    for path in (tmp_path / "out/.points").iterdir():
        path.write_bytes(path.read_bytes()[:-1])
    assert opened().get([]) is None


def test_nothing_is_kept_once_a_file_has_changed_during_the_sweep(tmp_path):
    (model := tmp_path / "model").write_text("a")
    store = Store(tmp_path / "out", [model], ())
    model.write_text("other")
    with pytest.raises(CommandError, match="changed during the sweep"):
        store.put([], 7, [])


def row(size, cycles, energy=None, area=None):
    figures = {"cycles": cycles, "energy": energy, "area": area, "bottleneck": ""}
    return Row(Point([], {"cycles": size}), figures)


@pytest.mark.parametrize(
    ("rows", "front"),
    [
        (
            [row(1, 9, 5, 1), row(1, 9, 5, 1), row(1, 9, 6, 1), row(1, 8, 9, 1), row(0, 9, 5, 2)],
            [0, 1, 3],
        ),
        ([row(1, 9), row(2, 5), row(3, 5), row(4, 4), Row(Point([], {}), None)], [0, 1, 3]),
    ],
)
def test_the_front_has_the_points_that_no_other_beats(rows, front):
    assert Results(rows, ["cycles"], ["cycles"]).front == front


def test_no_cell_is_a_formula_and_no_column_is_there_twice():
    problems = ["=1+1", " @x", "-x", "\t+x", "a;=b\n=c"]
    rows = [Row(Point([], {"cycles": -1}), None, each) for each in problems]
    found = list(csv.DictReader(io.StringIO(Results(rows, ["cycles"], []).table().decode())))
    assert [each["problem"] for each in found] == ["'=1+1", "'@x", "'-x", "'+x", "a;'=b | =c"]
    assert (found[0]["params.cycles"], found[0]["cycles"]) == ("-1", "")
