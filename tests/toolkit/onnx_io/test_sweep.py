"""Random nodes of each op, against onnxruntime and ONNX's reference evaluator, and exported again.

For a long run: `python tests/toolkit/onnx_io/test_sweep.py SEEDS [OP ...]`, with `tests` on
PYTHONPATH. It draws that many cases of each op.
"""

import sys
from collections import Counter

import pytest
from onnx import defs

from nodegen_ops.onnx import DIALECT
from nodegen_toolkit.onnx import schemas
from nodegen_toolkit.onnx.converters import CONVERTERS
from onnx_text import needs_pinned_onnx
from toolkit.onnx_io.sweep.exports import export_verdict
from toolkit.onnx_io.sweep.recipes import RECIPES
from toolkit.onnx_io.sweep.verdict import draw, verdict

SEEDS = 8
LEFT_OUT = {
    "refused": {"SequenceMap"},
    "draws other numbers than a peer, so test_random.py looks at their distribution": {
        "Bernoulli",
        "Multinomial",
        "RandomNormal",
        "RandomNormalLike",
        "RandomUniform",
        "RandomUniformLike",
    },
    "compared in test_found_sizes.py": {"NonMaxSuppression", "Unique"},
    "has no input": {"Constant"},
    "works on packed bits, which the conformance suite covers": {
        "DequantizePacked",
        "Pack",
        "Unpack",
    },
}

pytestmark = needs_pinned_onnx


@pytest.mark.parametrize("op", RECIPES)
def test_random_nodes_agree_with_the_peers(op):
    verdicts = [verdict(draw(f"{op}-{seed}")) for seed in range(SEEDS)]
    assert any("agrees" in each for each in verdicts)


@pytest.mark.parametrize("op", RECIPES)
def test_the_export_of_a_random_node_agrees_in_onnxruntime(op):
    export_verdict(draw(f"{op}-0"))


def test_each_supported_op_has_a_recipe():
    supported = {
        schema.name
        for schema in defs.get_all_schemas()
        if not schema.domain
        and (
            schema.name in CONVERTERS
            or DIALECT.direct("", schema.name, schemas.NEWEST_OPSET)
            or schemas.has_body(schema)
        )
    }
    assert supported - set(RECIPES) == set().union(*LEFT_OUT.values())


def main(seeds, ops):
    counts = Counter()
    for op in ops:
        for seed in range(seeds):
            for judge in (verdict, export_verdict):
                try:
                    counts[judge(draw(f"{op}-{seed}"))] += 1
                except AssertionError as error:
                    counts["FAILED"] += 1
                    print(error, end="\n\n", flush=True)
    for name, count in counts.most_common():
        print(f"{count:8} {name}")
    return counts["FAILED"] > 0


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]), sys.argv[2:] or RECIPES))
