"""Real models as bundles: beside the C backend, and to a first result beside onnxruntime's load."""

import ctypes
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import nodegen_runtime as rt
from models import feeds_for, load
from nodegen_toolkit.c_backend import CBackend, bundle
from peers import session
from timing import in_turns, report_median
from zoo import model_path

MODELS = {
    "resnet50": "ResNet-50, float32",
    "resnet50_int8": "ResNet-50, int8",
    "minilm": "MiniLM, float32",
    "minilm_int8": "MiniLM, int8",
}
ROUNDS, BURST = 21, 4
_ALIGNMENT = 64


def in_this_process(folder: Path, memory_bytes: int, arrays: list[Any]) -> Callable[[], int]:
    """A run of the bundle's library, on some inputs and then the outputs."""
    whole = ["-Wl,--whole-archive", "libnet.a", "-Wl,--no-whole-archive"]
    subprocess.run(
        ["cc", "-shared", *whole, "-pthread", "-lm", "-o", "net.so"], cwd=folder, check=True
    )
    library, weights = ctypes.CDLL(str(folder / "net.so")), ctypes.c_void_p()
    assert library.net_map_weights(bytes(folder / "net.weights"), ctypes.byref(weights)) == 0
    memory = np.empty(memory_bytes + _ALIGNMENT, np.uint8)
    aligned = memory[-memory.ctypes.data % _ALIGNMENT :]
    arguments = (ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))
    return lambda: int(library.net_run(weights, ctypes.c_void_p(aligned.ctypes.data), arguments))


def measure(model: str, compiler: str, folder: Path) -> None:
    path, feeds = str(model_path(model)), feeds_for(model)
    function = load(model, path)
    written = bundle(function, folder, compiler=compiler)
    subprocess.run(["make", "-s", "-j2", "CFLAGS=-Wall -Werror"], cwd=folder, check=True)

    program = rt.compile(function, CBackend(compiler=compiler))
    (expected,) = program.run(feeds).values()
    found = np.empty_like(expected)
    run = in_this_process(folder, written.memory_bytes, [*feeds.values(), found])
    assert run() == 0 and np.array_equal(found, expected)
    title = f"{MODELS[model]}, {compiler}"
    rounds = in_turns([run, partial(program.run, feeds)], ROUNDS, BURST)
    report_median(f"{title}: a run / the C backend's", rounds, 1.05)

    for name, array in feeds.items():
        array.tofile(folder / name)
    start = partial(subprocess.run, ["./net", *feeds, "result"], cwd=folder, check=True)
    rounds = in_turns([start, partial(session, path)], 5, 1)
    report_median(f"{title}: first result / onnxruntime's load", rounds, 1)


def main() -> None:
    for model in MODELS:
        for compiler in ("gcc", "clang"):
            with tempfile.TemporaryDirectory() as folder:
                measure(model, compiler, Path(folder))


if __name__ == "__main__":
    main()
