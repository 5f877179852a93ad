"""How the benchmarks time things and print ratios."""

import gc
import time
from collections.abc import Callable


def fastest(*works: Callable[[], object], repeats: int) -> list[float]:
    """The least seconds that each takes, running them in turn so that noise hits all alike."""
    best = [float("inf")] * len(works)
    for _ in range(repeats):
        for index, work in enumerate(works):
            gc.collect()
            start = time.perf_counter()
            kept = work()
            best[index] = min(best[index], time.perf_counter() - start)
            del kept
    return best


def report(work: str, ours: float, peer: float, unit: str, limit: float) -> None:
    """One row: both figures, their ratio, and the most that the ratio should be."""
    verdict = "ok" if ours <= limit * peer else "MISSED"
    figures = f"{ours:10.3f} /{peer:10.3f} {unit:4}"
    print(f"{work:62}{figures} = {ours / peer:5.2f}  (at most {limit:g}: {verdict})", flush=True)
