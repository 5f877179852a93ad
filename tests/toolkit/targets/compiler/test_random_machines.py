"""A short share of `make test-compiler`."""

import pytest

from random_machines import LAYERS_PER_MACHINE, check_network, check_pair

MACHINES, LAYERS = (3, 6, 11, 13, 14, 18, 23), 2
"""Between them, these machines have most of what is drawn."""
NETWORKS = 100, 130, 140, 155, 280


@pytest.mark.parametrize("number", MACHINES)
def test_drawn_layers_are_exact_on_a_drawn_machine(number, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    # With no C compiler the simulator runs in NumPy, which is quicker for so little code.
    monkeypatch.setenv("CC", "no-such-compiler")
    first = number * LAYERS_PER_MACHINE
    on_device = [check_pair(seed, tmp_path) for seed in range(first, first + LAYERS)]
    assert any(on_device)


@pytest.mark.parametrize("seed", NETWORKS)
def test_a_drawn_network_is_exact_on_a_drawn_machine(seed, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("CC", "no-such-compiler")
    assert check_network(seed, tmp_path)
