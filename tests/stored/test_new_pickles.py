"""New pickles name no place in nodegen's source, and outlive additions to a pack."""

import io
import pickle
import subprocess
import sys

import numpy as np
import pytest

import nodegen_runtime as rt
from helpers import new_builder
from nodegen.cli import main
from nodegen_runtime.pickling import restore

SPEC = """
nodes:
  Shifted:
    types: {T: float}
    inputs: {input: "T[n]", MORE_INPUTS}
    members: {amount: CLASS, MORE_MEMBERS}
    results: {result: "T[max(n - 2, 0)]"}
    kernel: MODULE.shifted
"""
KERNELS = """
from typing import NamedTuple

class Amount(NamedTuple):
    number: float

    def to_data(self):
        return self.number

    @classmethod
    def from_data(cls, data):
        return cls(data)

def shifted(result, input, extra=None, *, amount, factor=1):
    result[...] = factor * input[2:] + amount.number
"""


def write_pack(folder, module, inputs="", members=""):
    """Generate `moving_ops` from the spec file `<module>.yaml`, with `<module>.py`."""
    spec = SPEC.replace("MORE_INPUTS", inputs).replace("MORE_MEMBERS", members)
    spec = spec.replace("CLASS", "MODULE.Amount").replace("MODULE", module)
    folder.mkdir()
    (folder / f"{module}.yaml").write_text(spec)
    (folder / f"{module}.py").write_text(KERNELS)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        assert main(["generate", f"{module}.yaml", "--out", "moving_ops"]) == 0


def printed(folder, code):
    prelude = "import pickle, numpy as np, nodegen_runtime as rt, moving_ops\n"
    return subprocess.check_output([sys.executable, "-c", prelude + code], cwd=folder, text=True)


def test_a_module_opens_after_its_pack_has_moved_and_grown(tmp_path):
    write_pack(tmp_path / "before", "early")
    printed(
        tmp_path / "before",
        "import early\n"
        "g = moving_ops.GraphBuilder(rt.Module().create_function('main'))\n"
        "g.save('y', g.shifted(g.placeholder('x', 'float32', [rt.Dim('n')]), early.Amount(0.5)))\n"
        "open('../function.pickle', 'wb').write(pickle.dumps(g.function))",
    )
    extra, factor = 'extra: {type: "T[]", optional: true}', "factor: {type: float, default: 10}"
    write_pack(tmp_path / "after", "late", extra, factor)
    code = (
        "function = pickle.load(open('../function.pickle', 'rb'))\n"
        "print(rt.compile(function).run({'x': np.float32([1, 2, 3])})['y'].tolist())"
    )
    assert printed(tmp_path / "after", code) == "[30.5]\n"


class Naming(pickle.Unpickler):
    """Collects the names in nodegen that a pickle has."""

    def __init__(self, data):
        super().__init__(io.BytesIO(data))
        self.names = set()

    def find_class(self, module, name):
        if module.startswith("nodegen"):
            self.names.add(f"{module}.{name}")
        return super().find_class(module, name)


def names_in(thing):
    unpickler = Naming(pickle.dumps(thing))
    unpickler.load()
    return unpickler.names


@pytest.mark.parametrize("backend", ["interpreter", "c"])
@pytest.mark.parametrize("rows", [4, rt.Dim("n", min=3)], ids=["fixed", "varying"])
def test_all_that_is_promised_names_only_the_one_function(backend, rows):
    side, g = new_builder(), new_builder()
    side.save("y", side.neg(side.placeholder("x", "float32", (rt.Dim("m"),))))
    x = g.placeholder("x", "float32", (rows,))
    part = g.tanh(g.add(g.slice(x, [1], [rows // 2 + 1]), g.constant("c", np.float32(1))))
    flag = g.placeholder("flag", "bool", ())
    g.save("y", g.branch(flag, [part], then_branch=side.function, else_branch=side.function)[0])
    things = [g.function, x.type, rt.Bindings({"w": [1]}), rt.compile(g.function, backend)]
    assert names_in(things) == {"nodegen_runtime.pickling.restore"}


def test_what_a_later_release_wrote_is_refused():
    with pytest.raises(rt.ModelError, match="holds a 'novelty', which only a later nodegen"):
        restore("novelty")


def test_an_op_that_its_package_has_lost_is_named():
    g = new_builder()
    g.relu(g.placeholder("x", "float32", (2,)))
    with pytest.raises(rt.ModelError, match="the op Ralu of nodegen_ops, which has no such op"):
        pickle.loads(pickle.dumps(g.function).replace(b"Relu", b"Ralu"))
