"""An index out of range is an error on both backends, and one that cannot be is not checked."""

import numpy as np
import pytest

import nodegen_runtime as rt
from helpers import new_builder, run
from nodegen_runtime.opsets.instructions import loops_of
from nodegen_toolkit.c_backend import c_source

TABLE = np.ones((4, 3), np.float32)


@pytest.mark.parametrize("backend", ["interpreter", "c"])
def test_a_bad_index_names_the_op_and_leaves_the_program_usable(pack, backend):
    g = new_builder(pack.GraphBuilder)
    indices = g.placeholder("indices", "int64", [5000])
    g.save("y", g.lookup(g.placeholder("table", "float32", TABLE.shape), indices))
    program = rt.compile(g.function, backend)
    for bad in (4, -1, 2**62, -(2**63)):
        message = f"Lookup: index {bad} is out of range for a dimension of size 4 .*'table'"
        with pytest.raises(rt.RunError, match=message):
            program.run({"table": TABLE, "indices": np.int64([0] * 4999 + [bad])})
    assert program.run({"table": TABLE, "indices": np.int64([3] * 5000)})["y"].all()


@pytest.mark.parametrize("backend", ["interpreter", "c"])
def test_so_do_a_bad_offset_a_loop_without_end_and_a_gradient(pack, backend):
    def gradient(g, table, indices):
        return g.gradients(g.sum(g.lookup(table, indices), [0, 1]), [table])

    for kind, build, arrays in [
        ("Unguarded", lambda g, x: g.unguarded(x, 1), [TABLE]),
        ("Bags", lambda g, *x: g.bags(*x), [TABLE, np.int64([0, 1]), np.int64([0, 2**62])]),
        ("LookupGrad", gradient, [TABLE, np.int64([9])]),
    ]:
        with pytest.raises(rt.RunError, match=f"{kind}: index -?\\d+ is out of range"):
            run(build, *arrays, builder=pack.GraphBuilder, backend=backend)


def test_what_can_be_proved_is_not_checked(pack):
    g = new_builder(pack.GraphBuilder)
    x, weights = g.placeholder("x", "float32", [6, 9]), g.placeholder("weights", "float32", [3])
    results = [g.moving_max(x, 4), g.correlate(x, weights), g.bilinear(x, 13, 4), g.shifted(x, 2)]
    results += [g.running_product(x), g.taps(x, [-8, 3], [1, 2]), g.framed(x, 2), g.pool_mean(x)]
    results += [g.pad(x, [7, 0, 1, 20], mode) for mode in ("reflect", "edge", "wrap")]
    for number, result in enumerate([*results, g.flip(x, [1])]):
        g.save(f"y{number}", result)
    body = rt.compile(g.function).ir.body
    assert len(body) == 12
    assert not any(nest.value.has("check") for inst in body for nest in loops_of(inst).nests)
    assert "is_wrong |=" not in c_source(rt.compile(g.function, "c"))
