"""A share of the random graphs of every op and element type."""

import pytest

import wide_graphs

PARTS = 4


@pytest.mark.parametrize("part", range(PARTS))
def test_each_op_has_its_turn_on_the_interpreter(part):
    ops = wide_graphs.standard_ops()
    for seed in range(part, 2 * len(ops), PARTS):
        function = wide_graphs.check(seed)
        assert ops[seed % len(ops)].name in {node.kind for node in function.nodes}


@pytest.mark.parametrize("seed", range(0, 120, 10))
def test_in_c(seed):
    wide_graphs.check(seed, "c")
