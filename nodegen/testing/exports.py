"""Checks that an op's export is a valid model that computes what the op does."""

import tempfile
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np

import nodegen_runtime as rt
from nodegen.testing.cases import Case
from nodegen.testing.compare import Arrays, require_same
from nodegen.testing.running import Engine
from nodegen_runtime.tensor import INT, NARROW, Array


class ExportCheck:
    """Runs exports in nodegen's own importer, and in onnxruntime if that is installed."""

    def __init__(self, reference: Engine, *, is_unique: bool) -> None:
        self._reference, self._is_unique = reference, is_unique
        self._refusal = ""
        self._has_run_in_peer = False

    def run(self, case: Case) -> None:
        import onnx

        import nodegen_ops.onnx

        function = case.function()
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "case.onnx")
            try:
                nodegen_ops.onnx.export(function, path)
            except rt.ModelError as error:
                self._refusal = self._refusal or str(error).rpartition("': ")[2]
                return
            model = onnx.load(path)
        onnx.checker.check_model(model, full_check=True)
        feeds = {info.name: case.arrays[info.name] for info in model.graph.input}
        outputs = nodegen_ops.onnx.backend.prepare(model, optimize=False).run(feeds)
        names = [info.name for info in model.graph.output]
        casts = [
            each.i for node in model.graph.node for each in node.attribute if each.name == "to"
        ]
        compare = partial(self._compare, case=case, has_doubles=onnx.TensorProto.DOUBLE in casts)
        compare(dict(zip(names, outputs, strict=True)), "once exported and imported")
        if (found := _in_onnxruntime(model.SerializeToString(), feeds, function)) is not None:
            self._has_run_in_peer = True
            compare(found, "once exported, in onnxruntime")

    def _compare(self, found: Arrays, side: str, case: Case, has_doubles: bool) -> None:
        if self._is_unique:
            return
        expected, sides = self._reference(case), (side, "as the op was built")

        def is_rounding(name: str) -> Array:
            """ONNX has no long double, and a float64 may lie on the other side of an integer."""
            gaps = np.abs(found[name].astype(np.float64) - expected[name].astype(np.float64))
            return np.asarray((gaps <= 1) & (has_doubles and expected[name].dtype in INT))

        require_same(found, expected, sides, case, self._reference, is_rounding)

    def unchecked(self) -> list[str]:
        if self._refusal:
            return [f"export: {self._refusal}"]
        if not self._has_run_in_peer:
            cause = "it ran no case" if find_spec("onnxruntime") else "it is not installed"
            return [f"export in onnxruntime: {cause}"]
        return []


def _in_onnxruntime(model: bytes, feeds: Arrays, function: rt.Function) -> Arrays | None:
    """The model's outputs in onnxruntime with its default optimizations, or None if it cannot run.

    It lacks many types, and refuses some empty tensors.
    """
    types = [*function.inputs.values(), *function.outputs.values()]
    is_foreign = any(each.dtype in NARROW or each.dtype.name == "bfloat16" for each in types)
    if is_foreign or not find_spec("onnxruntime"):
        return None
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    try:
        session = onnxruntime.InferenceSession(model, options)
        outputs = session.run(None, dict(feeds))
    except Exception as error:
        # It has no public error classes.
        is_empty = not all(each.size for each in types)
        if is_empty or "NOT_IMPLEMENTED" in str(error) or "not support" in str(error):
            return None
        raise
    return {
        info.name: np.asarray(each)
        for info, each in zip(session.get_outputs(), outputs, strict=True)
    }
