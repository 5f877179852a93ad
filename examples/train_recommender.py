"""Trains a small click model, in the manner of DLRM, on synthetic sessions.

A session has a history of items with a weight for each, a candidate item and a few dense
features. A click is likelier when the candidate's genre makes up much of the history.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

import nodegen_runtime as rt
from nodegen_ops import GraphBuilder

BATCH, ITEMS, GENRES, LONGEST, FEATURES, WIDTH = 128, 30, 5, 8, 4, 8
SHAPES = {
    "history_table": (ITEMS, WIDTH),
    "candidate_table": (ITEMS, WIDTH),
    "bottom": (FEATURES, WIDTH),
    "top": (WIDTH + 3, 2),
    "top.bias": (2,),
}


def sessions(rng: np.random.Generator) -> dict[str, NDArray[Any]]:
    """A batch. Item `i` is of genre `i % GENRES`."""
    tastes = rng.integers(GENRES, size=BATCH)
    lengths = rng.integers(1, LONGEST + 1, BATCH)
    history = rng.integers(ITEMS // GENRES, size=lengths.sum()) * GENRES + tastes.repeat(lengths)
    shares = rng.uniform(0.5, 1.5, len(history)) / lengths.repeat(lengths)
    candidates = rng.integers(ITEMS, size=BATCH)
    features = rng.normal(size=(BATCH, FEATURES))
    appeal = np.where(candidates % GENRES == tastes, 3, -3) + features[:, 0]
    # Shapes are static, so the histories are padded to the longest that they can be.
    padding = (0, BATCH * LONGEST - len(history))
    return {
        "history": np.pad(history, padding),
        "shares": np.pad(shares, padding).astype(np.float32),
        "lengths": lengths,
        "candidates": candidates,
        "features": features.astype(np.float32),
        "clicks": (appeal > rng.logistic(size=BATCH)).astype(np.int64),
    }


def click_loss(g: GraphBuilder, x: dict[str, rt.Value]) -> rt.Value:
    """The mean loss, given the weights and the inputs by name."""
    taste = g.sparse_lengths_weighted_sum(
        x["history_table"], x["shares"], x["history"], x["lengths"]
    )
    candidate = g.gather(x["candidate_table"], x["candidates"])
    context = g.tanh(g.matmul(x["features"], x["bottom"]))
    pairs = g.batched_pairwise_dot_product([taste, candidate, context])
    logits = g.fully_connected(g.concat([context, pairs], axis=1), x["top"], x["top.bias"])
    return g.div(g.cross_entropy_loss(g.softmax(logits), x["clicks"]), BATCH)


def main(rounds: int = 10, steps: int = 100, seed: int = 0) -> list[float]:
    """Train on fresh sessions at every step, and give the mean loss of each round."""
    rng = np.random.default_rng(seed)
    g = GraphBuilder(rt.Module().create_function("clicks"))
    values = {n: g.placeholder(n, "float32", shape, trainable=True) for n, shape in SHAPES.items()}
    values |= {n: g.placeholder(n, array.dtype, array.shape) for n, array in sessions(rng).items()}
    loss = click_loss(g, values)
    g.save("loss", loss)
    training = g.differentiate(loss, learning_rate=0.3, momentum=0.9, l2_decay=1e-4)
    train = rt.compile(training)

    bindings = rt.Bindings({n: rng.normal(0, 0.2, s).astype(np.float32) for n, s in SHAPES.items()})
    bindings.allocate(training)
    means = []
    for done in range(1, rounds + 1):
        losses = [train.run(sessions(rng), bindings)["loss"] for _ in range(steps)]
        means.append(float(np.mean(losses)))
        print(f"step {done * steps:5}  loss {means[-1]:.4f}")
    return means


if __name__ == "__main__":
    main()
