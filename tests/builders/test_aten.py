"""The key `aten`, as far as it can be tested without PyTorch."""

from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

import nodegen_runtime as rt
from helpers import new_builder
from nodegen.cli import main

SPEC = """
aten:
  twice | lib::twice.Tensor(self, *more; scale) if scale > 0:
    let: {joined: "concat([self, *more])"}
    is: "[joined * scale, reshape(joined, result.shape)]"
"""


def test_an_entry_becomes_a_function_of_its_arguments(make_pack):
    (entry,) = import_module(f"{make_pack('meaning', SPEC)}.aten").ENTRIES
    assert entry[:3] == (("aten::twice", "lib::twice.Tensor"), ("self", "more"), ("scale",))
    g, result = new_builder(), rt.TensorType("float32", [2, 1])
    x = g.placeholder("x", "float32", [1])
    assert entry.build(g, result, x, [x], 0) is None
    for name, value in zip("yz", entry.build(g, result, x, [x], 2), strict=True):
        g.save(name, value)
    found = rt.compile(g.function).run({"x": np.float32([3])})
    assert (found["y"].tolist(), found["z"].tolist()) == ([6, 6], [[3], [3]])


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("relu: relu(self)", "2:3: error: expected an operator and its arguments"),
        ("relu(self): relu(input)", "2:20: error: unknown name 'input'"),
        ("relu(self; self): self", "an argument is named twice"),
        ("relu(self; result): self", "'result' cannot be an argument: that name is reserved"),
        ("relu(self; a=1): self", "'a=1' cannot be an argument"),
        ("relu(self) if self > 0: self", "gt builds a tensor"),
        ("relu(self): {let: {a: self}}", "an ATen entry with keys needs `is`"),
        ("relu(self): nodegen_standard.aten.indexing.index", "must take (g, result, self)"),
    ],
)
def test_a_bad_entry_is_refused(entry, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("bad.yaml").write_text(f"aten:\n  {entry}\n")
    assert main(["generate", "bad.yaml", "--out", "bad_ops"]) == 1
    assert message in capsys.readouterr().err
