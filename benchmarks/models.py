"""Real models beside onnxruntime: run time on both backends, compile time and peak memory.

`python benchmarks/models.py --chart` also redraws the chart of docs/reference/performance.md.
"""

import inspect
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import nodegen_ops.onnx
import nodegen_runtime as rt
from peers import session
from timing import in_turns, report, seconds

CHART = Path(__file__).parent.parent / "docs" / "reference" / "models.svg"
ROUNDS, BURST = 12, 4


class Model(NamedTuple):
    title: str
    c_limit: float


MODELS = {
    "minilm": Model("MiniLM, 128 tokens", 0.9),
    "dinov2": Model("DINOv2-small, 224x224", 0.9),
    "resnet50": Model("ResNet-50, batch 1", 1.15),
}


def feeds_for(name: str) -> dict[str, Any]:
    random = np.random.default_rng(0)
    if not name.startswith("minilm"):
        return {"pixel_values": random.standard_normal((1, 3, 224, 224), np.float32)}
    ids = random.integers(1000, 30000, (1, 128))
    return {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}


def load(name: str, path: str) -> rt.Function:
    shapes = {key: array.shape for key, array in feeds_for(name).items()}
    return nodegen_ops.onnx.load(path, shapes=shapes).functions["main"]


def run_times(name: str, path: str) -> dict[str, float]:
    """The least milliseconds of each engine, over bursts that take turns."""
    feeds, function = feeds_for(name), load(name, path)
    runs = {"onnxruntime": partial(session(path).run, None, feeds)}
    expected = runs["onnxruntime"]()[0]
    for backend in ("c", "interpreter"):
        runs[backend] = partial(rt.compile(function, backend).run, feeds)
        (found,) = runs[backend]().values()
        np.testing.assert_allclose(found, expected, atol=1e-3 * np.abs(expected).max())
    rounds = in_turns(list(runs.values()), ROUNDS, BURST)
    return dict(zip(runs, np.min(rounds, axis=0).tolist(), strict=True))


def compile_time(name: str, path: str) -> float:
    return seconds(partial(rt.compile, load(name, path), "c"))


def session_time(name: str, path: str) -> float:
    import onnxruntime  # noqa: F401

    return seconds(partial(session, path))


def high_water() -> int:
    """The process's peak bytes. Unlike getrusage's figure, it is not inherited from the parent."""
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024


def peak_memory(name: str, path: str) -> tuple[int, int]:
    """The bytes by which loading, compiling and running outgrow an idle process, and the arena."""
    import onnx  # noqa: F401

    idle = high_water()
    program = rt.compile(load(name, path))
    program.run(feeds_for(name))
    return high_water() - idle, program.activation_bytes


def in_new_process(work: Callable[[str, str], Any], name: str, path: str, **variables: str) -> Any:
    module = Path(inspect.getfile(work)).stem
    code = f"import json, sys, {module}; print(json.dumps({module}.{work.__name__}(*sys.argv[1:])))"
    command, here = [sys.executable, "-c", code, name, path], Path(__file__).parent
    return json.loads(subprocess.check_output(command, cwd=here, env=os.environ | variables))


def measure(name: str, model: Model) -> dict[str, float]:
    # The processes that measure import this module, and should not load the downloader.
    from zoo import model_path, size_of

    file = model_path(name)
    times: dict[str, float] = in_new_process(run_times, name, str(file))
    peer = times["onnxruntime"]
    report(f"{model.title}: C backend", times["c"], peer, "ms", model.c_limit)
    report(f"{model.title}: interpreter", times["interpreter"], peer, "ms", 2.2)

    samples = []
    for _ in range(3):
        with tempfile.TemporaryDirectory() as cache:
            works = (compile_time, compile_time, session_time)
            samples.append(
                [in_new_process(w, name, str(file), XDG_CACHE_HOME=cache) for w in works]
            )
    first, cached, peer = np.min(samples, axis=0)
    report(f"{model.title}: first C compile / session", first, peer, "s", 20)
    report(f"{model.title}: cached C compile / session", cached, peer, "s", 3)

    peak, arena = in_new_process(peak_memory, name, str(file))
    label = f"{model.title}: interpreter's peak less arena / file"
    report(label, (peak - arena) / 1e6, size_of(file) / 1e6, "MB", 2.5)
    return times


def draw(times: dict[str, dict[str, float]]) -> None:
    import matplotlib

    matplotlib.use("svg")
    from matplotlib import pyplot

    pyplot.rcParams.update({"svg.hashsalt": "nodegen", "font.size": 10})
    figure, axes = pyplot.subplots(figsize=(7.5, 3.4), layout="constrained")
    engines = {
        "c": ("C backend", "#1f6fb2"),
        "onnxruntime": ("onnxruntime", "#9a9a9a"),
        "interpreter": ("NumPy interpreter", "#e3a44f"),
    }
    for place, (engine, (label, colour)) in enumerate(engines.items()):
        ratios = [each[engine] / each["onnxruntime"] for each in times.values()]
        rows = np.arange(len(times)) + (place - 1) * 0.27
        bars = axes.barh(rows, ratios, 0.25, color=colour, label=label)
        axes.bar_label(bars, fmt="%.2f", padding=3)
    axes.set_yticks(range(len(times)), [MODELS[name].title for name in times])
    axes.set_xlabel("Time of one run over onnxruntime's (shorter is faster)")
    axes.invert_yaxis()
    axes.margins(x=0.08)
    axes.tick_params(left=False)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(CHART, metadata={"Date": None})


def main() -> None:
    times = {name: measure(name, model) for name, model in MODELS.items()}
    if "--chart" in sys.argv:
        draw(times)


if __name__ == "__main__":
    main()
