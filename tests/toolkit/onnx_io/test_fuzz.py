"""A damaged file gives a valid module, or an error that names the file."""

import random
from pathlib import Path

import pytest

import nodegen_runtime as rt
from nodegen_ops.onnx import load
from onnx_text import parse

STANDARD = """g (float[1,2,4,4] x) => (float[] y) <float[2,2,1,1] w = {1,2,3,4}> {
    c = Conv<strides=[1,1], auto_pad="VALID">(x, w) p = MaxPool<kernel_shape=[2,2]>(c)
    s = Shape<start=2>(p) rest = Constant<value=int64[1] {-1}>() t = Concat<axis=0>(rest, s)
    r = Reshape(p, t) a, b = Split<num_outputs=2>(r) f = local.F<k=0.5>(a) y = MatMul(f, b)
}
<domain: "local", opset_import: ["": 21]> F <k> (x) => (y) { y = Selu<alpha: float = @k>(x) }"""
FILES = {
    "saved": (Path(__file__).parent / "format_1.onnx").read_bytes(),
    "standard": parse(STANDARD, local=1).SerializeToString(),
}


def loads(path, data):
    path.write_bytes(data)
    try:
        module = load(path)
    except rt.ModelError as error:
        assert str(error).startswith(f"{path}: ")
        return False
    module.verify()
    assert str(module) or not module.functions
    return True


@pytest.mark.parametrize("name", FILES)
def test_truncation(tmp_path, name):
    data = FILES[name]
    assert loads(tmp_path / "m.onnx", data)
    assert not any(loads(tmp_path / "m.onnx", data[:size]) for size in range(len(data)))


@pytest.mark.parametrize("name", FILES)
def test_changed_bytes(tmp_path, name):
    rng, outcomes = random.Random(0), set()
    for _ in range(600):
        data = bytearray(FILES[name])
        for _ in range(rng.choice([1, 1, 2, 4])):
            at = rng.randrange(len(data))
            data[at] = rng.choice([0, 1, 255, data[at] ^ 1 << rng.randrange(8)])
        outcomes.add(loads(tmp_path / "m.onnx", data))
    assert outcomes == {True, False}
