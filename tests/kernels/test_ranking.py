"""TopK and CollectRpnProposals."""

import numpy as np
import pytest

from op_checks import check, check_gradients, normal


@pytest.mark.parametrize("largest", [False, True])
@pytest.mark.parametrize(("k", "axis"), [(0, 1), (1, 0), (3, 1), (4, -1)])
@pytest.mark.parametrize(
    "x",
    [
        normal(2, 7, 4),
        (abs(normal(2, 7, 4)) * 2).astype(np.uint8),
        np.where(normal(2, 7, 4) > 0, np.iinfo(np.int64).min, 5),
        np.where(normal(2, 7, 4) > 0.7, np.nan, normal(2, 7, 4, seed=1)).astype(np.float16),
    ],
    ids=["distinct", "ties", "extreme", "nan"],
)
def test_topk(x, k, axis, largest):
    def best(line):
        keys = [np.inf if each != each else each for each in line.tolist()]
        return np.int64(sorted(range(len(keys)), key=keys.__getitem__, reverse=largest))

    indices = np.apply_along_axis(best, axis, x).take(range(k), axis)
    expected = [np.take_along_axis(x, indices, axis), indices]
    check(lambda g, x: g.topk(x, k, axis, largest), [x], expected, 0)


def test_topk_gradient():
    check_gradients(lambda g, x: g.topk(x, 2, 1).values, normal(2, 5, 3))


@pytest.mark.parametrize("count", [0, 3, 8])
def test_collect_rpn_proposals(count):
    boxes = [normal(size, 5) for size in (2, 0, 4)]
    scores = [np.array(each) for each in ([0.5, 0.1], [], [0.2, 0.9, 0.5, 0.0])]
    pairs = [pair for level in zip(scores, boxes, strict=True) for pair in zip(*level, strict=True)]
    rows = [box for _, box in sorted(pairs, key=lambda pair: -pair[0])] + [np.zeros(5)] * 2

    def build(g, *inputs):
        return g.collect_rpn_proposals(inputs[:3], inputs[3:], 2, 4, count)

    check(build, boxes + scores, np.array(rows)[:count])
    untied = [each + 0.01 * level for level, each in enumerate(scores)]
    check_gradients(build, *boxes, *untied)
