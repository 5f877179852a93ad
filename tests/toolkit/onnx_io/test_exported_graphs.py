"""A short share of the fuzzer `exported_graphs`."""

import pytest

from exported_graphs import CHECKS, check_element, element_pack, verdict


@pytest.mark.parametrize("kind, count", [("wide", 30), ("varying", 6), ("nested", 8)])
def test_random_graphs_agree_in_onnxruntime(kind, count):
    assert [verdict(CHECKS[kind], seed) for seed in range(count)].count("agrees") >= count / 2


def test_random_element_formulas_agree_in_onnxruntime(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    builder = element_pack(range(6), tmp_path)
    assert [verdict(check_element, seed, builder) for seed in range(6)].count("agrees") >= 3
