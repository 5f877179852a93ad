"""Generates text with SmolLM2-135M-Instruct on the C backend, beside onnxruntime.

The first run downloads the model and exports it with PyTorch, with a cache of keys and values that
grows by a row for each token. It needs `pip install ".[models]"`.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import nodegen_ops.onnx

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
LAYERS, HEADS, DEPTH = 30, 3, 64
CACHE_NAMES = [f"{kind}.{layer}" for layer in range(LAYERS) for kind in ("key", "value")]
QUESTION = "Tell me a long story about a lighthouse keeper."
WARM_UP_STEPS = 4

Run = Callable[[dict[str, Any]], Sequence[Any]]
"""From the feeds of a step to the logits and the grown cache."""


def export(path: Path, *, dynamo: bool = True) -> None:
    import torch
    import transformers

    class Step(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            load = transformers.AutoModelForCausalLM.from_pretrained
            self.model = load(REPOSITORY, dtype=torch.float32)

        def forward(self, input_ids: Any, attention_mask: Any, past: list[Any]) -> Any:
            cache = transformers.DynamicCache()
            for layer in range(LAYERS):
                cache.update(past[2 * layer], past[2 * layer + 1], layer)
            logits = self.model(input_ids, attention_mask, past_key_values=cache).logits
            return logits, *(each for layer in cache.layers for each in (layer.keys, layer.values))

    past = [torch.zeros(1, HEADS, 5, DEPTH) for _ in CACHE_NAMES]
    axes = {"input_ids": {1: "tokens"}, "attention_mask": {1: "total"}}
    axes |= {f"past_{name}": {2: "past"} for name in CACHE_NAMES}
    shapes = (axes["input_ids"], axes["attention_mask"], [{2: "past"}] * len(past))
    torch.onnx.export(
        Step().eval(),
        (torch.ones(1, 3, dtype=torch.int64), torch.ones(1, 8, dtype=torch.int64), past),
        path,
        input_names=list(axes),
        output_names=["logits", *(f"present_{name}" for name in CACHE_NAMES)],
        dynamo=dynamo,
        dynamic_shapes=shapes if dynamo else None,
        dynamic_axes=None if dynamo else axes,
    )


def model_path() -> Path:
    folder = platformdirs.user_cache_path("nodegen-models", ensure_exists=True) / "smollm2"
    if not folder.exists():
        staged = Path(tempfile.mkdtemp(dir=folder.parent))
        export(staged / "smollm2.onnx")
        staged.rename(folder)
    return folder / "smollm2.onnx"


def load_tokenizer() -> Tokenizer:
    return Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))


def prompt_tokens(tokenizer: Tokenizer, question: str) -> list[int]:
    prompt = f"<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n"
    return list(tokenizer.encode(prompt).ids)


def generate(run: Run, prompt: list[int], count: int) -> Iterator[tuple[int, float]]:
    """Each likeliest token in turn, with the seconds that its step took."""
    cache: Sequence[Any] = [np.zeros((1, HEADS, 0, DEPTH), np.float32) for _ in CACHE_NAMES]
    new = prompt
    for step in range(count):
        feeds = {f"past_{name}": array for name, array in zip(CACHE_NAMES, cache, strict=True)}
        feeds["input_ids"] = np.array([new], np.int64)
        feeds["attention_mask"] = np.ones((1, len(prompt) + step), np.int64)
        start = time.perf_counter()
        logits, *cache = run(feeds)
        seconds = time.perf_counter() - start
        new = [int(logits[0, -1].argmax())]
        yield new[0], seconds


def main() -> None:
    import onnxruntime

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("question", nargs="?", default=QUESTION)
    parser.add_argument("--tokens", type=int, default=100)
    args = parser.parse_args()
    if args.tokens <= WARM_UP_STEPS:
        parser.error(f"--tokens must be more than {WARM_UP_STEPS}")
    path, tokenizer = model_path(), load_tokenizer()
    prompt = prompt_tokens(tokenizer, args.question)

    # The prompt and the first token are compiled for. All later steps reuse the second program.
    model = nodegen_ops.onnx.backend.prepare(path, backend="c")
    ours = list(generate(model.run, prompt, args.tokens))
    print(tokenizer.decode([token for token, _ in ours]), end="\n\n")

    session = onnxruntime.InferenceSession(path)
    theirs = list(generate(lambda feeds: session.run(None, feeds), prompt, args.tokens))
    for name, steps in (("nodegen", ours), ("onnxruntime", theirs)):
        mean = statistics.mean(seconds for _, seconds in steps[WARM_UP_STEPS:])
        print(f"{name}: {mean * 1e3:.1f} ms a token after the first {WARM_UP_STEPS}")
    is_same = [token for token, _ in ours] == [token for token, _ in theirs]
    print("The tokens are the same." if is_same else "The tokens differ.")


if __name__ == "__main__":
    main()
