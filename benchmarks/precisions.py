"""Models in each precision on the C backend, beside onnxruntime and OpenVINO.

Each also gets its share of what the machine can do at best.
"""

import platform
from functools import partial
from typing import NamedTuple

import numpy as np

import limits
import nodegen_runtime as rt
import peers
import varying
from models import feeds_for, load
from nodegen_ops import onnx
from nodegen_toolkit.c_backend import CBackend
from timing import in_turns, report_median
from zoo import DECODER, model_path

ROUNDS, BURST = 15, 4
AVX2_ALONE = "cc -mno-avx512f -mno-avxvnni"


class Row(NamedTuple):
    """The goal is a share of the faster peer's time. `error` is from `peers.reference_run`."""

    title: str
    model: str
    peers: tuple[str, ...]
    goal: float
    error: float
    precision: str = "float32"


# Each rounding to a level can go either way, so engines part after a few layers of them.
ROWS = [
    Row("MiniLM, dynamic int8", "minilm_int8", ("onnxruntime",), 0.85, 0.2),
    Row("ResNet-50, QDQ int8", "resnet50_int8", ("onnxruntime", "OpenVINO"), 0.85, 0.2),
    Row("MobileNetV2, QDQ int8", "mobilenetv2_int8", ("OpenVINO",), 1, 0.2),
    Row("MiniLM, float16", "minilm_float16", ("onnxruntime",), 0.7, 0.005),
    Row("MiniLM, bfloat16", "minilm", ("OpenVINO",), 0.9, 0.03, "bfloat16"),
    Row("ResNet-50, bfloat16", "resnet50", ("OpenVINO",), 0.9, 0.03, "bfloat16"),
    Row("MiniLM, float32", "minilm", ("OpenVINO in float32",), 0.9, 1e-4),
    Row("DINOv2-small, float32", "dinov2", ("OpenVINO in float32",), 0.9, 1e-4),
]
ORIGINALS = {
    "minilm_int8": "minilm",
    "minilm_float16": "minilm",
    "resnet50_int8": "resnet50",
    "mobilenetv2_int8": "mobilenetv2",
}


def compiled(model: str, backend: CBackend) -> rt.Program:
    return rt.compile(load(model, str(model_path(model))), backend)


def peer_run(peer: str, model: str) -> peers.Run:
    path = str(model_path(model))
    if peer == "onnxruntime":
        return peers.onnxruntime_run(path)
    return peers.openvino_run(path, feeds_for(model), "f32" if "float32" in peer else None)


def measure(row: Row) -> None:
    feeds, program = feeds_for(row.model), compiled(row.model, CBackend(precision=row.precision))
    runs = [program.run, *(peer_run(peer, row.model) for peer in row.peers)]
    (found,) = program.run(feeds).values()
    expected = peers.reference_run(str(model_path(row.model)))(feeds)[0]
    assert np.linalg.norm(found - expected) <= row.error * np.linalg.norm(expected), row.title
    rounds = in_turns([partial(run, feeds) for run in runs], ROUNDS, BURST)
    pairs = [[ours, min(others)] for ours, *others in rounds]
    report_median(f"{row.title} / {' or '.join(row.peers)}", pairs, row.goal)
    limits.report_share(program, min(ours for ours, _ in pairs))


def decoder(model: str, title: str) -> None:
    path, rounds = model_path(model), []
    for _ in range(varying.ROUNDS):
        rounds.append([varying.generated(run)[1] for run in varying.engines(str(path))])
    report_median(f"SmolLM2-135M, {title}, a token / onnxruntime", rounds, 0.9)
    shapes = {f"past_{name}": (1, 3, 64, 64) for name in DECODER["CACHE_NAMES"]}
    shapes |= {"input_ids": (1, 1), "attention_mask": (1, 65)}
    step = rt.compile(onnx.load(path, shapes).functions["main"], "c")
    limits.report_share(step, min(ours for ours, _ in rounds))


def with_avx2_alone(model: str, original: str) -> None:
    programs = [compiled(each, CBackend(compiler=AVX2_ALONE)) for each in (model, original)]
    rounds = in_turns([partial(each.run, feeds_for(model)) for each in programs], ROUNDS, BURST)
    report_median(f"With AVX2 alone, {model} / {original}", rounds, 1)


def main() -> None:
    limits.report_machine()
    for row in ROWS:
        measure(row)
    decoder("smollm2_int4", "4 bits")
    decoder("smollm2_int4_level4", "4 bits, accuracy level 4")
    if platform.machine() == "x86_64":
        for model, original in ORIGINALS.items():
            with_avx2_alone(model, original)
