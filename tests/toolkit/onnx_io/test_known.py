from unittest.mock import Mock

import numpy as np
import pytest

import nodegen_runtime as rt
from nodegen_ops.onnx import load
from nodegen_toolkit.onnx import known
from onnx_text import parse, peer, run_main, write


@pytest.mark.parametrize("start", ["Identity(size)", "Add(size, unknown)"])
def test_a_chain_of_shape_arithmetic_is_worked_out_once(tmp_path, monkeypatch, start):
    links = [f"c{i + 1} = Add(c{i}, one) s{i + 1} = Add(s{i}, c{i + 1})" for i in range(30)]
    model = parse(f"""g (float[n] x, int64[1] unknown) => (int64[1] s30) <int64[1] one = {{1}}> {{
        size = Shape(x) c0 = Identity(one) s0 = {start} {" ".join(links)}
    }}""")
    worked_out, evaluate = Mock(wraps=known.worked_out), known.evaluate
    evaluated = []

    def counting_nodes(values):
        evaluated.extend(values[0].node.parent.ordered([values[0].node]))
        return evaluate(values)

    monkeypatch.setattr(known, "worked_out", worked_out)
    monkeypatch.setattr(known, "evaluate", counting_nodes)
    feeds = [{"x": np.zeros(n, np.float32), "unknown": np.int64([5])} for n in (2, 3)]
    module = load(write(tmp_path, model), {"n": rt.Dim("n", max=9)})
    assert worked_out.call_count <= 31 and len(evaluated) <= 30
    for each in feeds:
        assert run_main(module, each)["s30"] == peer(model, each)["s30"]
