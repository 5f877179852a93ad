"""A short share of the random formulas, and each that once went wrong."""

import pytest

from random_elements import disagreements

ONCE_WRONG = [202, 329, 563]


@pytest.mark.parametrize("seeds", [range(10), ONCE_WRONG], ids=["first", "once_wrong"])
def test_formulas_agree_with_python(seeds, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    assert list(disagreements(seeds, tmp_path)) == []
