"""The random graphs of the other fuzzers, exported and run in onnxruntime with its default options.

To run many: python tests/exported_graphs.py {wide,varying,nested,elements} COUNT [FIRST]
"""

import importlib
import random
import re
import sys
import tempfile
from collections import Counter
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime

import nested_models
import nodegen_runtime as rt
import random_elements
import varying_graphs
import wide_graphs
from helpers import new_builder
from nodegen.cli import main
from nodegen.testing.compare import differing, tolerance
from nodegen_ops import GraphBuilder
from nodegen_ops.onnx import export, load
from nodegen_runtime.tensor import FLOAT, NARROW
from nodegen_toolkit.copies import private_copy
from onnx_text import parse, write

REFUSALS = "no `lower` and no formula|no side effects|gradient of an `element`"
"""What the manual says cannot be exported."""
RUN_REFUSALS = "|".join(
    [
        "running NonMaxSuppression .* iou_threshold must be in range",
        "running RoiAlign .*must be finite",
        "running ReverseSequence .* Invalid sequence length",
    ]
)
"""The inputs that onnxruntime's own kernels refuse. The manual lists these and the next."""
NEVER_EMPTY = "running (AveragePool|MaxPool|Col2Im|Conv|LayerNormalization) node"
"""The kernels that refuse some empty tensors."""
ONLY_FOR_FINITE = set(
    """BatchNormalization Convolution ConvTranspose DFT Det Einsum FakeQuantize LogSoftMax MaxPool
    NonMaxSuppression Quantize QuantizeBlocks QuantizedAdd QuantizedMul ROIAlign
    TrainingBatchNormalization Unique""".split()  # noqa: SIM905
)
"""The ops whose kernels in onnxruntime treat an infinity or a NaN in a way of their own."""
FLAT_TAILS = {"BiasGelu", "Celu", "Gelu"}
STEEP_AT_ZERO = {"Reciprocal", "Rsqrt"}
"""Far below zero, the first are only within a rounding error of 1. The second magnify that."""

onnxruntime.set_default_logger_severity(4)


class Uncompared(Exception):
    """The message says why a graph has nothing to compare."""


def exported(function):
    """A function's export, which is a valid model."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        try:
            export(function, path)
        except rt.ModelError as error:
            lines = str(error).splitlines()
            if all(re.search(REFUSALS, line) for line in lines[1:] or lines):
                raise Uncompared("refused as documented") from None
            raise
        model = onnx.load(path)
    onnx.checker.check_model(model, full_check=True)
    return model


def opened(model):
    """A function from feeds to the model's outputs in onnxruntime."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    try:
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    except onnxruntime.capi.onnxruntime_pybind11_state.NotImplemented:
        raise Uncompared("onnxruntime lacks an op in a type") from None

    def run(feeds):
        given = {each.name: np.asarray(feeds[each.name]) for each in session.get_inputs()}
        names = [each.name for each in session.get_outputs()]
        try:
            return dict(zip(names, session.run(names, given), strict=True))
        except Exception as error:
            # It has no public error classes.
            is_empty = not all(array.size for array in given.values())
            if re.search(RUN_REFUSALS, str(error)) or (
                is_empty and re.search(NEVER_EMPTY, str(error))
            ):
                raise Uncompared("onnxruntime refuses the input, as documented") from None
            raise

    return run


def is_foreign(dtype):
    """Whether onnxruntime has no NumPy arrays of this type."""
    return dtype in NARROW or dtype.name == "bfloat16"


def without_state(function, feeds):
    """A copy without predicates and updates in place, and its feeds, in onnxruntime's types."""
    copy, given = private_copy(function), {}
    g, placeholders = GraphBuilder(copy), dict(copy.module.placeholders)
    for number, node in enumerate(copy.nodes):
        node.rewire(node.inputs, None)
        if isinstance(node, rt.SaveNode):
            value = node.input
            copy.erase(node)
            g.save(
                f"y{number}", g.convert_to(value, "float32") if is_foreign(value.dtype) else value
            )
    for name, node in placeholders.items():
        if node.result.uses and is_foreign(node.type.dtype):
            wide = g.placeholder(f"wide {name}", "float32", node.type.shape)
            node.result.replace_all_uses_with(g.convert_to(wide, node.type.dtype))
            given[wide.name] = feeds[name].astype(np.float32)
        if node.result.uses:
            # A bool of ONNX is 0 or 1.
            given[name] = (
                feeds[name].astype(np.uint8) != 0 if node.type.dtype == bool else feeds[name]
            )
        else:
            del copy.module.placeholders[name]
    return copy, given


def meets_own_ways(function, feeds):
    """Whether an op of ONLY_FOR_FINITE meets what is not finite.

    What is huge counts too in a quantizer, which overflows, and in a DFT, whose errors spread.
    """
    copy, limits = private_copy(function), {}
    g = GraphBuilder(copy)
    for node in [node for node in copy.nodes if node.kind in ONLY_FOR_FINITE]:
        values = [value for value in node.inputs if value.dtype in FLOAT]
        quantizes = "Quantize" in node.kind
        for value in values + ([g.reciprocal(node.scale)] if quantizes else []):
            name = f"met {len(limits)}"
            limits[name] = 1e8 if quantizes or node.kind == "DFT" else np.inf
            g.save(name, value)
    found = rt.compile(copy, optimize=False).run(feeds)
    return not all((np.abs(found[name]) < limit).all() for name, limit in limits.items())


def _is_near(found, wanted):
    """Within the tolerance of `nodegen test`. onnxruntime has float32 steps in some float64 ops."""
    is_alike = (found.dtype, found.shape) == (wanted.dtype, wanted.shape)
    return is_alike and not differing(found, wanted, tolerance(wanted)).any()


@np.errstate(all="ignore")
def compare(run, function, feeds):
    """Hold an export to the unoptimized interpreter. If that refuses the feeds, so must it."""
    reference = rt.compile(function, optimize=False)
    try:
        expected = reference.run(feeds)
    except rt.RunError as error:
        found = {}
        with suppress(Exception):
            found = run(feeds)
        assert not any(each.size for each in found.values()), f"{error}, but not in onnxruntime"
        return
    found = run(feeds)
    if all(_is_near(found[name], array) for name, array in expected.items()):
        return
    if meets_own_ways(function, feeds):
        raise Uncompared("a kernel of onnxruntime meets an extreme number")
    kinds = {node.kind for node in function.nodes}
    if kinds & FLAT_TAILS and kinds & STEEP_AT_ZERO:
        raise Uncompared("the error in the tail of an activation is magnified")
    wide_graphs.require_close(found, reference, feeds, expected, "onnxruntime")


def check_wide(seed):
    # Every other graph is mostly of float32, for which onnxruntime has all ops.
    function, feeds, _, _ = wide_graphs.wide_graph(seed, ["c", "interpreter"][seed % 2])
    function, feeds = without_state(function, feeds)
    compare(opened(exported(function)), function, feeds)


def check_varying(seed):
    """One model serves all sizes. The graph on plain integers is exported too."""
    numbers = np.random.default_rng(seed)
    usual = [{name: int(numbers.integers(2, 12)) for name in varying_graphs.DIMS} for _ in range(2)]
    for built_for, tried in (
        (varying_graphs.DIMS, usual + varying_graphs.TRIVIAL),
        (usual[0], usual[:1]),
    ):
        function = varying_graphs.random_graph(seed, built_for)
        program = SimpleNamespace(run=opened(exported(function)))
        for sizes in tried:
            varying_graphs.compare(program, seed, sizes, numbers)


def check_nested(seed):
    """A model with control flow is loaded and exported, and gives what it gave before."""
    draw = random.Random(seed)
    model = parse(nested_models.random_text(draw))
    runs = list(nested_models.valid_runs(model, draw, {}))
    if not runs:
        raise Uncompared("the model takes none of the feeds")
    shapes = {name: rt.Dim(name, draw.choice([None, 6])) for name in "nm"}
    with tempfile.TemporaryDirectory() as folder:
        run = opened(exported(load(write(Path(folder), model), shapes).functions["main"]))
    for feeds, expected in runs:
        found = [each.tolist() for each in run(feeds).values()]
        assert found == [each.tolist() for each in expected], feeds


def element_pack(seeds, folder):
    """The builder of a pack with the op of each seed. `folder` must be on the path."""
    package = f"exported_{seeds[0]}_ops"
    entries = [
        f"  Op{seed}: {{base: random, method: op{seed}, element: 'result[i, j] = {formula}'}}\n"
        for seed in seeds
        for formula, _ in [random_elements.draw(seed)]
    ]
    (folder / "ops.yaml").write_text(random_elements.BASE + "".join(entries))
    assert main(["generate", str(folder / "ops.yaml"), "--out", str(folder / package)]) == 0
    importlib.invalidate_caches()
    return importlib.import_module(package).GraphBuilder


def check_element(seed, builder):
    """The formula gives what Python makes of its text, or fails where that has a wrong index."""
    formula, arrays = random_elements.draw(seed)
    expected = random_elements.in_python(formula, arrays)
    for m, n in (arrays["x"].shape, (rt.Dim("m"), rt.Dim("n"))):
        g, shapes = new_builder(builder), {"x": (m, n), "v": (n,), "p": (n,)}
        inputs = [g.placeholder(name, arrays[name].dtype, shapes[name]) for name in "xvp"]
        g.save("y", getattr(g, f"op{seed}")(*inputs, random_elements.STEPS))
        try:
            found = opened(exported(g.function))(arrays)["y"]
        except Exception as error:
            if isinstance(n, rt.Dim) and re.search(
                "sizes that do not vary|is for sizes with", str(error)
            ):
                raise Uncompared("the formula needs the number that a size is") from None
            if expected is None and re.search("out of range|out of data bounds", str(error)):
                continue
            raise
        assert expected is not None, f"no error for an index of {formula}"
        slack = (1e-4 if found.dtype == np.float32 else 1e-6) * (1 + np.abs(expected).max())
        np.testing.assert_allclose(found, expected, 0, slack, err_msg=formula)


CHECKS = {
    "wide": check_wide,
    "varying": check_varying,
    "nested": check_nested,
    "elements": check_element,
}


def verdict(check, *arguments):
    try:
        check(*arguments)
    except Uncompared as error:
        return str(error)
    return "agrees"


def _checks(kind, seeds, folder):
    for start in range(0, len(seeds), random_elements.BATCH):
        batch = seeds[start : start + random_elements.BATCH]
        more = [element_pack(batch, folder)] if kind == "elements" else []
        yield from ((CHECKS[kind], seed, *more) for seed in batch)


if __name__ == "__main__":
    counts, first = Counter(), int(sys.argv[3]) if sys.argv[3:] else 0
    with tempfile.TemporaryDirectory() as name:
        sys.path.append(name)
        for check, seed, *more in _checks(
            sys.argv[1], range(first, first + int(sys.argv[2])), Path(name)
        ):
            try:
                counts[verdict(check, seed, *more)] += 1
            except Exception as error:
                counts["FAILED"] += 1
                print(seed, type(error).__name__, " ".join(str(error).split())[:400], flush=True)
    for name, count in counts.most_common():
        print(f"{count:8} {name}")
    sys.exit(counts["FAILED"] > 0)
