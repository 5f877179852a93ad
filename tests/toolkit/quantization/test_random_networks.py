"""A share of the random networks. The first seeds give each kind of step its turn."""

import pytest

from random_networks import Network, check


@pytest.mark.parametrize("seed", range(len(Network.STEPS)))
def test_on_the_interpreter_and_in_onnxruntime(seed, tmp_path):
    check(seed, tmp_path, ["interpreter", "onnxruntime"])


def test_in_c(tmp_path):
    check(len(Network.STEPS), tmp_path, ["c"])
