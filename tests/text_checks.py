"""Holds a function, and its IR, to a round trip through the text form."""

import numpy as np

import nodegen_runtime as rt
from nodegen_toolkit import text


def reloaded(subject, packs=()):
    written = text.dumps(subject)
    again = text.loads(written, packs)
    assert text.dumps(again) == written
    return again


def check_round_trips(function, feeds, packs=(), backend="interpreter"):
    """The text is equal, and so are the results to the bit. Gives the optimized program's."""
    again = reloaded(function.module, packs).functions[function.name]
    for optimize in (False, True):
        program = rt.compile(function, backend, optimize)
        expected = program.run(feeds)
        np.testing.assert_equal(rt.compile(again, backend, optimize).run(feeds), expected)
        reloaded(program.ir.graph, packs)
        ir = reloaded(program.ir, packs)
        # Optimizing it again must do no harm either.
        for from_ir in (rt.compile(ir, backend, False), rt.compile(ir, backend, optimize)):
            assert (from_ir.inputs, from_ir.outputs) == (program.inputs, program.outputs)
            np.testing.assert_equal(from_ir.run(feeds), expected)
    return expected
