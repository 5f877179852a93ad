"""Quantizes a pretrained network, compiles it for the NPU, writes the binary and simulates it."""

import argparse
import runpy
import time
from pathlib import Path

import npu_ops.onnx
import numpy as np
from huggingface_hub import hf_hub_download
from npu_ops.isa import Backend
from PIL import Image

import nodegen_runtime as rt
from nodegen_toolkit import targets
from nodegen_toolkit.quantization import quantize


def resnet18() -> tuple[rt.Function, dict[str, np.ndarray]]:
    example = runpy.run_path(str(Path(__file__).parents[1] / "resnet18.py"))
    photos = [Image.open(example["SAMPLE"].with_stem(name)) for name in ("china", "flower")]
    images = np.concatenate([example["preprocess"](photo) for photo in photos])
    return example["build"](example["load_weights"]()), {"images": images}


def minilm() -> tuple[rt.Function, dict[str, np.ndarray]]:
    words = np.random.default_rng(0).integers(2000, 30000, (4, 128))
    samples = {"input_ids": words, "attention_mask": words * 0 + 1, "token_type_ids": words * 0}
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    return npu_ops.onnx.load(path, dict.fromkeys(samples, (1, 128))).functions["main"], samples


def main() -> None:
    models = {"resnet18": resnet18, "minilm": minilm}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=models, nargs="?", default="resnet18")
    parser.add_argument("--host", choices=["interpreter", "c"], default="interpreter")
    parser.add_argument("--out", type=Path, default=Path("build"), help="the binary's folder")
    args = parser.parse_args()

    original, samples = models[args.model]()
    original.attach(npu_ops.OPSET)
    function = quantize(original, samples, backend="npu")

    start = time.perf_counter()
    program = rt.compile(function, Backend(args.host))
    binary = targets.assemble(program)
    seconds = time.perf_counter() - start
    print(targets.partition(function, Backend(args.host)), end="\n\n")
    print(f"Compiled to {len(binary.code):,} bytes in {seconds:.1f} s.")
    binary.save(args.out)

    feeds = {name: array[:1] for name, array in samples.items()}
    expected = rt.compile(function, args.host).run(feeds)
    for name, found in binary.run(feeds).items():
        if found.tobytes() != expected[name].tobytes():
            raise SystemExit(f"error: the simulated {name} differs from that of the host alone")
        print(f"The simulated {name} is bit for bit that of the host alone.")

    timeline = targets.timeline(program)
    timeline.write_chrome_trace(args.out / "trace.json")
    print(f"\n{timeline.table(10)}")


if __name__ == "__main__":
    main()
