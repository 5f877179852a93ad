"""Quantizes a pretrained network for a device, compiles it, writes the binary and simulates it.

The `run.py` of each example device calls `main` with its own generated package.
"""

import argparse
import runpy
import time
from collections.abc import Callable, Mapping
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from PIL import Image

import nodegen_ops.onnx
import nodegen_runtime as rt
from nodegen_toolkit import targets
from nodegen_toolkit.quantization import quantize

Samples = dict[str, Any]
TOKENS = 10


def example(name: str) -> dict[str, Any]:
    return runpy.run_path(str(Path(__file__).with_stem(name)))


def resnet(depth: int) -> tuple[rt.Function, Samples]:
    own = example("resnet18")
    photos = [Image.open(own["SAMPLE"].with_stem(name)) for name in ("china", "flower")]
    images = np.concatenate([own["preprocess"](photo) for photo in photos])
    return own["build"](own["load_weights"](depth)), {"images": images}


def minilm() -> tuple[rt.Function, Samples]:
    words = np.random.default_rng(0).integers(2000, 30000, (4, 128))
    samples = {"input_ids": words, "attention_mask": words * 0 + 1, "token_type_ids": words * 0}
    return from_file(Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")), samples)


def smollm2() -> tuple[rt.Function, Samples]:
    """The model with sizes that vary, and a prompt with an empty cache as its one sample."""
    own = example("generate_text")
    words = np.array([own["prompt_tokens"](own["load_tokenizer"](), own["QUESTION"])])
    empty = np.zeros((1, own["HEADS"], 0, own["DEPTH"]), np.float32)
    samples = {f"past_{name}": empty for name in own["CACHE_NAMES"]}
    sizes = {name: rt.Dim(name, example=words.size) for name in ("tokens", "total")}
    module = nodegen_ops.onnx.load(
        own["model_path"](), {**sizes, "past": rt.Dim("past", min=0, example=0)}
    )
    return module.functions["main"], {
        "input_ids": words,
        "attention_mask": words * 0 + 1,
        **samples,
    }


def from_file(path: Path, samples: Samples) -> tuple[rt.Function, Samples]:
    shapes = {name: (1, *array.shape[1:]) for name, array in samples.items()}
    return nodegen_ops.onnx.load(path, shapes).functions["main"], samples


MODELS: dict[str, Callable[[], tuple[rt.Function, Samples]]] = {
    "resnet18": partial(resnet, 18),
    "resnet50": partial(resnet, 50),
    "minilm": minilm,
    "smollm2": smollm2,
}


def checked(binary: targets.Binary, reference: rt.Program, feeds: Samples) -> Mapping[str, Any]:
    """The outputs of the simulated binary, which must be those of the host alone."""
    expected, outputs = reference.run(feeds), binary.run(feeds)
    for name, found in outputs.items():
        if found.tobytes() != expected[name].tobytes():
            raise SystemExit(f"error: the simulated {name} differs from that of the host alone")
    return outputs


def generate(run: Callable[[Samples], Mapping[str, Any]], prompt: list[int]) -> None:
    """Each token makes the cache longer, and so gets code of its own."""
    own = example("generate_text")
    tokenizer = own["load_tokenizer"]()
    for token, _ in own["generate"](lambda feeds: list(run(feeds).values()), prompt, TOKENS):
        print(tokenizer.decode([token]), end="", flush=True)
    print()


def main(package: str) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    names = ", ".join(MODELS)
    parser.add_argument("model", nargs="?", default="resnet18", help=f"{names}, or an ONNX file")
    parser.add_argument("--samples", type=Path, help="a .npz file of inputs for an ONNX file")
    parser.add_argument("--host", choices=["interpreter", "c"], default="interpreter")
    parser.add_argument("--out", type=Path, default=Path("build"), help="the binary's folder")
    args = parser.parse_args()
    if args.model in MODELS:
        original, samples = MODELS[args.model]()
    elif args.samples:
        original, samples = from_file(Path(args.model), dict(np.load(args.samples)))
    else:
        parser.error(f"give one of {names}, or an ONNX file with --samples")

    backend = import_module(f"{package}.isa").Backend(args.host)
    original.attach(import_module(package).OPSET)
    function = quantize(original, samples, backend=backend.name)

    start = time.perf_counter()
    program = rt.compile(function, backend)
    binary = targets.assemble(program)
    seconds = time.perf_counter() - start
    print(targets.partition(function, backend), end="\n\n")
    print(f"Compiled to {len(binary.code):,} bytes in {seconds:.1f} s.")
    binary.save(args.out)

    run = partial(checked, binary, rt.compile(function, args.host))
    if args.model == "smollm2":
        generate(run, samples["input_ids"][0].tolist())
    else:
        run({name: array[:1] for name, array in samples.items()})
    print("Each simulated output is bit for bit that of the host alone.")

    timeline = targets.timeline(program)
    moved = sum(layer.activation_bytes for layer in timeline.layers)
    print(f"The device moves {moved:,} bytes of activations.")
    print(f"\n{timeline.explain(1)}\n\n{timeline.table(10)}")
