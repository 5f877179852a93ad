"""Sizes that are worked out from the one before, many times over."""

import pickle

import numpy as np
import pytest

import nodegen_runtime as rt
from helpers import new_builder
from nodegen_ops import onnx
from nodegen_runtime.standard import larger, smaller
from nodegen_toolkit import text

ENDS = {
    "tail": lambda length: (larger(length - 64, 0), length),
    "head": lambda length: (0, smaller(length, 64)),
    "three quarters": lambda length: (length // 4, length),
}


def window(form, steps):
    g = new_builder()
    x, new = (g.placeholder(name, "float32", [rt.Dim(name)]) for name in ("x", "new"))
    for _ in range(steps):
        x = g.concat([x, new])
        start, end = ENDS[form](x.shape[0])
        x = g.slice(x, [start], [end])
    g.save("y", x)
    return g.function.module


@pytest.mark.parametrize("form", ENDS)
def test_the_text_grows_in_step_with_the_graph(form):
    short, long = (len(text.dumps(window(form, steps))) for steps in (12, 24))
    assert long < 3 * short


@pytest.mark.parametrize(
    ("form", "backend"), [*((form, "interpreter") for form in ENDS), ("tail", "c")]
)
def test_a_window_is_saved_and_runs(tmp_path, form, backend):
    onnx.save(pickle.loads(pickle.dumps(window(form, 12))), tmp_path / "window.onnx")
    program = rt.compile(onnx.load(tmp_path / "window.onnx").functions["main"], backend)
    for length, added in [(3, 2), (100, 7), (50, 3)]:
        x, new = np.arange(length, dtype="f"), -np.arange(added, dtype="f")
        found = program.run({"x": x, "new": new})["y"]
        for _ in range(12):
            x = np.concatenate([x, new])
            x = x[slice(*ENDS[form](len(x)))]
        assert found.tolist() == x.tolist()
    assert program.compilations == 1 or form == "three quarters"


@pytest.mark.parametrize(
    ("step", "limit"),
    [
        (lambda size, number: size - size // 4, "2,000 parts"),
        (lambda size, number: 3 * size // 2, "100 levels"),
        (lambda size, number: size * (rt.Dim(f"d{number}") + 1), "256 terms"),
    ],
)
def test_a_size_past_a_limit_is_refused(step, limit):
    size = rt.Dim("n")
    with pytest.raises(rt.GraphError, match=f"a size is past the limit of {limit}"):
        for number in range(101):
            size = step(size, number)
