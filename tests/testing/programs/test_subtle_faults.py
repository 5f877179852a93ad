"""Faults that only special numbers show, or that look like those of another instruction."""

import tempfile
from functools import partial

import numpy as np
import pytest

from looped_devices import fields, words
from nodegen.testing import CheckError, check_device

SPEC = """
device: scaler
memories: {cells: {entry: int32, depth: 16}}
registers: {gain: int32, places: uint8}
units: {only: Does it all.}
formats:
  copy: {bits: 40, pack: {code: 2, near: 4, count: 2, far: 16}}
  setting: {bits: 40, pack: {code: 2, shift: 6, factor: 31}}
instr_bases:
  copying: {format: copy, unit: only, for: {i: count}, cycles: 1}
instrs:
  Load: {base: copying, fixed: {code: 0}, does: "cells[near + i] = host(int32, far)[i]"}
  Store:
    base: copying
    fixed: {code: 1}
    does: host(int8, far)[i] = clip(cells[near + i] * gain >> places, -128, 127)
  Set:
    {format: setting, unit: only, fixed: {code: 2}, sets: {gain: factor, places: shift}, cycles: 1}
"""


def scaler(code, host, highest=127, longest_shift=63, last_written=15):
    cells = [0] * 16
    for word in words(code, 5):
        kind, near, count, far = fields(word, 2, 4, 2, 16)
        if kind == 2:
            _, places, gain = fields(word, 2, 6, 31)
        for i in range(count if kind == 0 else 0):
            cells[near + i & last_written] = int(host[far + 4 * i :][:4].view(np.int32)[0])
        for i in range(count if kind == 1 else 0):
            level = cells[near + i] * gain >> (places & longest_shift)
            host[far + i] = (127 if level > highest else max(level, -128)) % 256


@pytest.fixture(scope="module")
def package(make_pack):
    return make_pack("subtle", SPEC)


def test_a_faithful_device_agrees(package):
    assert min(check_device(package, scaler, draws=30).values()) >= 10


@pytest.mark.parametrize(
    ("fault", "report"),
    [
        ({"highest": 128}, r"error: Store: .*expected: 7f\n  found:    80\n"),
        ({"longest_shift": 31}, r"error: Store: .*may instead be in Set\."),
        ({"last_written": 7}, r"error: Load: (?!.*may instead)"),
    ],
)
def test_a_fault_is_found_and_blamed(package, monkeypatch, tmp_path, fault, report):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with pytest.raises(CheckError, match=f"(?s){report}"):
        check_device(package, partial(scaler, **fault))
