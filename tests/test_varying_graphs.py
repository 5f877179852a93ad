"""Random graphs with symbolic sizes agree with their static forms."""

import pytest

from varying_graphs import TRIVIAL, check


@pytest.mark.parametrize("seed", range(24))
def test_on_the_interpreter(seed):
    assert check(seed) == 1


@pytest.mark.parametrize("seed", [1, 4, 8, 13])
def test_in_c(seed):
    assert check(seed, "c", TRIVIAL[seed % 2 :][:1]) == 1
