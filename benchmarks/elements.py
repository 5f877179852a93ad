"""Three `element` formulas in C, each beside the fastest of several ways to write it in NumPy."""

import importlib
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import nodegen_runtime as rt
from nodegen.cli import main as nodegen
from timing import in_turns, report

ROUNDS, BURST = 6, 5


class Job(NamedTuple):
    """`ways` are given the arrays. What depends on sizes alone is worked out beforehand."""

    title: str
    method: str
    shapes: list[tuple[int, ...]]
    members: dict[str, int]
    ways: dict[str, Callable[..., np.ndarray]]


def correlate_rows(signal: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """All rows in one call, as one long signal."""
    flat = np.correlate(signal.reshape(-1), weights, "full")[len(weights) - 1 :]
    return flat.reshape(signal.shape)[..., : signal.shape[-1] - len(weights) + 1]


def correlate_by_bands(signal: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Two matrix products with banded matrices, which BLAS does on all cores."""
    size, width = 64, len(weights)
    band = sliding_window_view(np.pad(weights, (size - 1, 2 * size - width)), size)[:, ::-1]
    blocks = signal.reshape(-1, size)
    total = blocks @ band[:size]
    total[:-1] += blocks[1:, : width - 1] @ band[size : size + width - 1]
    return total.reshape(signal.shape)[..., : signal.shape[-1] - width + 1]


def correlate_windows(signal: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.einsum("...k,k", sliding_window_view(signal, len(weights), axis=-1), weights)


def distances_by_product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """One matrix product, with the norms as two more columns. It cancels for close points."""
    lhs = np.column_stack([-2 * left, np.vecdot(left, left), np.ones_like(left[:, 0])])
    rhs = np.column_stack([right, np.ones_like(right[:, 0]), np.vecdot(right, right)])
    squares = lhs @ rhs.T
    return np.sqrt(np.abs(squares, out=squares), out=squares)


def distances_by_rows(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    gaps = (right - row for row in left)
    return np.sqrt([np.vecdot(gap, gap) for gap in gaps])


def bilinear_ways(old: int, new: int) -> dict[str, Callable[..., np.ndarray]]:
    places = np.maximum((np.arange(new) + 0.5) * old / new - 0.5, 0)
    low = places.astype(int)
    high, share = np.minimum(low + 1, old - 1), (places - low).astype(np.float32)
    identity = np.eye(old, dtype=np.float32)
    matrix = identity[:, low] * (1 - share) + identity[:, high] * share

    def along(image: np.ndarray, axis: int, weight: np.ndarray) -> np.ndarray:
        first, gap = image.take(low, axis), image.take(high, axis)
        gap -= first
        gap *= weight
        return np.add(first, gap, out=first)

    return {
        "take": lambda image: along(along(image, -1, share), -2, share[:, None]),
        "matmul": lambda x: matrix.T @ (x.reshape(-1, old) @ matrix).reshape(-1, old, new),
    }


def jobs() -> Iterator[Job]:
    ways = {"correlate": correlate_rows, "bands": correlate_by_bands, "einsum": correlate_windows}
    for rows, length, width in [(1, 1 << 20, 9), (64, 1 << 14, 31)]:
        title = f"correlation, {rows} x {length} by {width}"
        yield Job(title, "correlate", [(rows, length), (width,)], {}, ways)
    ways = {"matmul": distances_by_product, "rows": distances_by_rows}
    for points, depth in [(1000, 3), (1000, 64), (500, 256)]:
        title = f"distances, {points} x {points} in {depth} dimensions"
        yield Job(title, "distances", [(points, depth)] * 2, {}, ways)
    for channels, old, new in [(64, 56, 112), (3, 512, 1024), (3, 1024, 224)]:
        title = f"bilinear, {channels} images of {old} to {new}"
        sizes = {"height": new, "width": new}
        yield Job(title, "bilinear", [(channels, old, old)], sizes, bilinear_ways(old, new))


def measure(pack: Any, job: Job) -> None:
    random = np.random.default_rng(0)
    arrays = [random.standard_normal(shape, np.float32) for shape in job.shapes]
    feeds = {f"x{index}": array for index, array in enumerate(arrays)}
    g = pack.GraphBuilder(rt.Module().create_function("main"))
    inputs = [g.placeholder(name, "float32", array.shape) for name, array in feeds.items()]
    g.save("y", getattr(g, job.method)(*inputs, **job.members))
    runs = {name: partial(way, *arrays) for name, way in job.ways.items()}
    engines = {
        name: partial(rt.compile(g.function, name).run, feeds) for name in ("c", "interpreter")
    }
    for way in runs.values():
        for engine in engines.values():
            np.testing.assert_allclose(engine()["y"], way(), atol=2e-3)
    works = runs | engines
    rounds = in_turns(list(works.values()), ROUNDS, BURST)
    best = dict(zip(works, np.min(rounds, axis=0).tolist(), strict=True))
    fastest = min(runs, key=best.__getitem__)
    report(f"{job.title}: C / {fastest}", best["c"], best[fastest], "ms", 1)
    print("   ", ", ".join(f"{name} {ms:.2f} ms" for name, ms in best.items()))


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        nodegen(
            ["generate", str(Path(__file__).with_suffix(".yaml")), "--out", f"{folder}/timed_ops"]
        )
        sys.path.append(folder)
        pack = importlib.import_module("timed_ops")
        for job in jobs():
            measure(pack, job)
