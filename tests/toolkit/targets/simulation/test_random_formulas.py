"""A short share of tests/random_devices.py."""

from random_devices import check_device


def test_both_engines_do_what_python_does_with_random_formulas(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    outcomes = check_device(0, tmp_path)
    assert outcomes["ran"] > 100 and outcomes["refused"] > 5
