"""Models whose sizes vary, through the Backend API on the C backend, beside onnxruntime."""

import statistics
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

import nodegen_ops.onnx
from models import high_water, in_new_process
from peers import session
from timing import PAUSE, report, report_median, seconds
from zoo import DECODER, model_path, size_of

ROUNDS, TOKENS, REQUESTS, FIRST_REQUESTS = 5, 100, 110, 10
Feeds = dict[str, Any]


def engines(path: str) -> list[Callable[[Feeds], Sequence[Any]]]:
    """Ours starts with nothing compiled."""
    return [
        nodegen_ops.onnx.backend.prepare(path, backend="c").run,
        partial(session(path).run, None),
    ]


def generated(run: Callable[[Feeds], Sequence[Any]]) -> tuple[list[int], float]:
    """The tokens, and the mean milliseconds of a step after the first few."""
    time.sleep(PAUSE)
    prompt = DECODER["prompt_tokens"](DECODER["load_tokenizer"](), DECODER["QUESTION"])
    tokens, times = zip(*DECODER["generate"](run, prompt, TOKENS), strict=True)
    return list(tokens), statistics.mean(times[DECODER["WARM_UP_STEPS"] :]) * 1e3


def generation_memory(name: str, path: str) -> int:
    generated(nodegen_ops.onnx.backend.prepare(path, backend="c").run)
    return high_water()


def generation() -> None:
    path, rounds = DECODER["model_path"](), []
    for _ in range(ROUNDS):
        results = [generated(run) for run in engines(str(path))]
        assert results[0][0] == results[1][0], "the tokens differ"
        rounds.append([milliseconds for _, milliseconds in results])
    report_median("SmolLM2-135M, a token", rounds, 0.9)
    size = size_of(path)
    peak = in_new_process(generation_memory, "smollm2", str(path))
    report("SmolLM2-135M, the process's peak memory / file", peak / 1e6, size / 1e6, "MB", 2.5)


def sentences(random: np.random.Generator) -> Feeds:
    ids = random.integers(1000, 30000, (random.integers(1, 5), random.integers(5, 129)))
    return {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}


def phonemes(random: np.random.Generator) -> Feeds:
    ids = random.integers(1, 100, (1, random.integers(20, 120)))
    return {"input": ids, "input_lengths": np.array([ids.size]), "scales": np.float32([0, 1, 0])}


def stream(name: str, title: str, draw: Callable[[Any], Feeds], count: int) -> None:
    rounds = []
    for seed in range(ROUNDS):
        random = np.random.default_rng(seed)
        requests, means = [draw(random) for _ in range(count)], []
        for run in engines(str(model_path(name))):
            time.sleep(PAUSE)
            times = [seconds(partial(run, feeds)) for feeds in requests]
            means.append(statistics.mean(times[FIRST_REQUESTS:]) * 1e3)
        rounds.append(means)
    report_median(title, rounds, 1)


def main() -> None:
    generation()
    stream("minilm", "MiniLM, a request of 1 to 4 by 5 to 128 tokens", sentences, REQUESTS)
    stream("piper", "Piper, a request of 20 to 119 phonemes", phonemes, 2 * FIRST_REQUESTS)


if __name__ == "__main__":
    main()
