"""What the second release stored of each standard op and instruction still opens and runs."""

import json
import lzma
import re
from pathlib import Path

import numpy as np

import nodegen_ops
import nodegen_runtime as rt
from nodegen_toolkit import text
from onnx_text import needs_pinned_onnx

FROZEN = Path(__file__).parents[1] / "fixtures" / "release_2" / "frozen" / "standard"


def unpacked(name):
    return lzma.decompress((FROZEN / f"{name}.xz").read_bytes())


SAMPLES = json.loads(unpacked("arrays.json"))


def check_sample(subject):
    """Run a function or IR on the stored feeds, and compare with what the release gave."""
    name, sample = subject.name, SAMPLES[subject.name]
    program = rt.compile(subject, optimize=False, externals={"first": lambda first, *_: first})
    feeds = {}
    for label, (dtype, shape) in program.inputs.items():
        elements = sample["feeds"][label.removeprefix(f"{name}.")]
        feeds[label] = np.array(elements, dtype).reshape(shape)
    found = program.run(feeds)
    for output, (shape, elements) in sample["outputs"].items():
        array = found[f"{name}.{output}"]
        assert list(array.shape) == shape
        if array.dtype.kind in "iub":
            assert array.ravel().tolist() == elements
        else:
            np.testing.assert_allclose(array.astype(float).ravel(), elements, 1e-4, 1e-5)


def check_samples(subjects):
    failures = {}
    for subject in subjects:
        try:
            check_sample(subject)
        except (AssertionError, rt.NodegenError) as error:
            failures[subject.name] = error
    assert not failures, "\n".join(f"{name}: {error}" for name, error in failures.items())


def each_alone(functions):
    """Copies in modules of their own, since compiling visits all of a module's placeholders."""
    for function in functions.values():
        copy = rt.Module().create_function(function.name)
        copy.add_copies(function, function.ordered(), {})
        yield copy


def test_the_text_of_each_op():
    functions = text.loads(unpacked("graphs.nodegen").decode()).functions
    assert functions.keys() == SAMPLES.keys()
    check_samples(each_alone(functions))


def test_the_text_of_each_instruction():
    texts = re.split(r"(?m)^(?=nodegen 1$)", unpacked("irs.nodegen").decode())[1:]
    assert len(texts) == len(SAMPLES)
    check_samples(map(text.loads, texts))


def test_each_op_in_a_pickle(unpickled, tmp_path):
    (tmp_path / "graphs.pickle").write_bytes(unpacked("graphs.pickle"))
    module = unpickled(tmp_path / "graphs.pickle")
    assert text.dumps(module) == text.dumps(text.loads(unpacked("graphs.nodegen").decode()))


@needs_pinned_onnx
def test_each_op_in_a_saved_module(tmp_path):
    (tmp_path / "graphs.onnx").write_bytes(unpacked("graphs.onnx"))
    functions = nodegen_ops.onnx.load(tmp_path / "graphs.onnx").functions
    assert all(name.startswith("PackedConvolution") for name in SAMPLES.keys() - functions.keys())
    check_samples(each_alone(functions))


def marked(field):
    return field.name + "*" * field.variadic + "?" * field.optional


def fields_of(cls):
    """The inputs or operands of a class, and its results, as the record writes them."""
    if issubclass(cls, rt.Node):
        return [*map(marked, cls.input_fields)], ", ".join(map(marked, cls.result_fields))
    return [f"{field.kind} {marked(field)}" for field in cls.operand_fields], ""


def check_members(cls, recorded):
    """Each recorded member keeps its place, type, cases and default. A new one has a default."""
    defaults = nodegen_ops.OPSET.member_defaults(cls)
    assert len(cls.member_fields) >= len(recorded), cls
    for field, (name, type_, default) in zip(cls.member_fields, recorded, strict=False):
        assert field.name == name, cls
        assert set(type_.split("|")) <= set(field.type.cases or [field.type.name]), (cls, name)
        assert not default or repr(defaults[name]) == default, (cls, name)
    assert all(field.name in defaults for field in cls.member_fields[len(recorded) :]), cls


def test_each_op_and_instruction_keeps_its_kind_its_fields_and_their_defaults():
    tables = {"op": nodegen_ops.OPSET.nodes, "instruction": nodegen_ops.OPSET.instructions}
    for line in (FROZEN / "fields.txt").read_text("utf-8").splitlines():
        head, *members = line.split("; ")
        what, kind, given, results = re.fullmatch(r"(\w+) (\w+)\((.*)\)[ >-]*(.*)", head).groups()
        cls, recorded = tables[what][kind], re.findall(r"[^, ][^,]*", given)
        fields, found_results = fields_of(cls)
        assert (fields[: len(recorded)], found_results) == (recorded, results), cls
        assert all(field.endswith("?") for field in fields[len(recorded) :]), cls
        pattern = r"(\w+): (\S+)(?: = (.*))?"
        check_members(cls, [re.fullmatch(pattern, each).groups() for each in members])
