"""The engines that ours is timed beside, each on all the cores that the process may use."""

import os
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

Run = Callable[[dict[str, Any]], Sequence[Any]]
"""From feeds to outputs."""
CORES = len(os.sched_getaffinity(0))


def session(path: str) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = CORES
    return onnxruntime.InferenceSession(path, options)


def onnxruntime_run(path: str) -> Run:
    return partial(session(path).run, None)


def reference_run(path: str) -> Run:
    """The model as it is written. The peers' fused int8 kernels stray on a CPU without VNNI."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return partial(onnxruntime.InferenceSession(path, options).run, None)


def openvino_run(path: str, feeds: dict[str, Any], precision: str | None = None) -> Run:
    """For the shapes of `feeds`. With no precision it takes bfloat16 where the CPU has it."""
    # Importing OpenVINO would otherwise report to its makers.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    core = openvino.Core()
    model = core.read_model(path)
    model.reshape({name: list(array.shape) for name, array in feeds.items()})
    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": CORES}
    if precision:
        settings["INFERENCE_PRECISION_HINT"] = precision
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda feeds: request.infer(feeds).to_tuple()
