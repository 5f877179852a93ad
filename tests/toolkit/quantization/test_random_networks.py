"""A share of the random networks. The first seeds give each kind of step its turn.

The last two have 4-bit weights in a batch of one, and a shared filter with a dead channel.
"""

import pytest

from random_networks import Network, check


@pytest.mark.parametrize("seed", [*range(len(Network.STEPS)), 108, 128])
def test_on_the_interpreter_and_in_onnxruntime(seed, tmp_path):
    check(seed, tmp_path, ["interpreter", "onnxruntime"])


def test_in_c(tmp_path):
    check(len(Network.STEPS), tmp_path, ["c"])
