"""Specs that were written for earlier releases still generate, and mean the same."""

from pathlib import Path

import numpy as np
import pytest

import nodegen_runtime as rt
from helpers import kinds, new_builder

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.mark.parametrize("backend", ["interpreter", "native"])
def test_a_spec_that_names_nodegens_python_by_its_old_paths(generated, capsys, backend):
    pack = generated(FIXTURES / "release_2/frozen/paths/ops.yaml", "paths_ops")
    assert "warning" not in capsys.readouterr().err
    g = new_builder(pack.GraphBuilder)
    g.save("volume", g.volume(g.turned(g.placeholder("x", "float32", (2, 2)))))
    g.save("scrambled", g.scramble(g.placeholder("bytes", "uint8", (3,))))
    program = rt.compile(g.function, backend)
    assert kinds(program) == ["Volume", "Lookup"]
    found = program.run({"x": np.float32([[1, 2], [3, 4]]), "bytes": np.uint8([0, 8, 255])})
    assert found["volume"] == pytest.approx(-2)
    assert found["scrambled"].tolist() == [0, 8 ^ 1, 255 ^ 31]
