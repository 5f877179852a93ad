"""How the benchmarks time things and print ratios."""

import gc
import time
from collections.abc import Callable, Sequence

PAUSE = 0.25
"""Long enough for the spinning threads of OpenBLAS and the peers to go to sleep."""


def seconds(work: Callable[[], object]) -> float:
    """The time of one call. What it returns is freed only after the clock has stopped."""
    start = time.perf_counter()
    kept = work()
    elapsed = time.perf_counter() - start
    del kept
    return elapsed


def in_turns(works: Sequence[Callable[[], object]], rounds: int, burst: int) -> list[list[float]]:
    """For each round, the least milliseconds that each work takes in a burst of runs."""

    def least(work: Callable[[], object]) -> float:
        time.sleep(PAUSE)
        return min(seconds(work) for _ in range(burst)) * 1e3

    return [[least(work) for work in works] for _ in range(rounds)]


def fastest(*works: Callable[[], object], repeats: int) -> list[float]:
    """The least seconds that each takes, running them in turn so that noise hits all alike."""
    best = [float("inf")] * len(works)
    for _ in range(repeats):
        for index, work in enumerate(works):
            gc.collect()
            best[index] = min(best[index], seconds(work))
    return best


def report(work: str, ours: float, peer: float, unit: str, limit: float) -> None:
    """One row: both figures, their ratio, and the most that the ratio should be."""
    verdict = "ok" if ours <= limit * peer else "MISSED"
    figures = f"{ours:10.3f} /{peer:10.3f} {unit:4}"
    print(f"{work:62}{figures} = {ours / peer:5.2f}  (at most {limit:g}: {verdict})", flush=True)


def report_median(work: str, rounds: list[list[float]], limit: float) -> None:
    """The round whose ratio of milliseconds, ours to the peer's, is the median."""
    ours, peer = sorted(rounds, key=lambda each: each[0] / each[1])[len(rounds) // 2]
    report(work, ours, peer, "ms", limit)
