"""A short share of the fuzzer `exported_graphs`."""

import pytest

from exported_graphs import check_element, check_varying, check_wide, element_pack, verdict


@pytest.mark.parametrize("check, count", [(check_wide, 30), (check_varying, 6)])
def test_random_graphs_agree_in_onnxruntime(check, count):
    assert [verdict(check, seed) for seed in range(count)].count("agrees") >= count / 2


def test_random_element_formulas_agree_in_onnxruntime(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    builder = element_pack(range(6), tmp_path)
    assert [verdict(check_element, seed, builder) for seed in range(6)].count("agrees") >= 3
