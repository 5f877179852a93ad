import numpy as np
import pytest

import nodegen_runtime as rt
from single_op import agrees, floats, ours

X, ROWS = floats(2, 3, 4), [floats(4, seed=seed) for seed in range(3)]
IMAGE = [floats(1, 2, 4, 4), floats(2, 2, 3, 3), floats(2)]
GEMM = [floats(2, 3), floats(4, 3), ROWS[0]]
SELU = {"activation": "Selu", "activation_alpha": 0.3, "activation_gamma": 2.0}
IDS, MASK = np.int32([[4, 0, 2], [1, 1, 3]]), np.int32([[1, 1, 1], [1, 0, 0]])
EMBEDDING = [IDS, IDS % 2, floats(5, 4), floats(6, 4), floats(2, 4), *ROWS[:2]]


@pytest.mark.parametrize(
    ("op", "inputs", "outputs", "how"),
    [
        ("Gelu", [X], 1, {}),
        ("BiasGelu", [X, ROWS[0]], 1, {}),
        ("FastGelu", [X, ROWS[0]], 1, {}),
        ("QuickGelu", [X], 1, {}),
        ("SkipLayerNormalization", [X, floats(3, 4), *ROWS], 4, {"epsilon": 0.1}),
        ("SkipSimplifiedLayerNormalization", [X, floats(1, 3, 4), *ROWS[:2]], 4, {}),
        ("EmbedLayerNormalization", [*EMBEDDING, MASK], 3, {"mask_index_type": 1}),
        (
            "EmbedLayerNormalization",
            [IDS, None, *EMBEDDING[2:4], None, *ROWS[:2], None, IDS[:1]],
            2,
            {},
        ),
        ("FusedConv", IMAGE, 1, {"activation": "Clip", "activation_params": [-1.0, 2.0]}),
        (
            "FusedConv",
            [*IMAGE, floats(1, 2, 4, 4, seed=1)],
            1,
            {"activation": "Relu", "pads": [1] * 4},
        ),
        ("FusedGemm", GEMM, 1, {"transB": 1, "activation": "LeakyRelu", "activation_alpha": 0.3}),
        ("FusedGemm", GEMM, 1, {"transB": 1, **SELU}),
        ("FusedMatMul", [X, floats(5, 3)], 1, {"transA": 1, "transB": 1, "alpha": 0.5}),
        ("FusedMatMul", [X, floats(5, 3, 4)], 1, {"transBatchA": 1, "transBatchB": 1, "transB": 1}),
        ("FusedMatMul", [X, ROWS[0]], 1, {"transB": 1}),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_fused_ops(op, inputs, outputs, how):
    agrees(f"com.microsoft.{op}", inputs, 17, outputs, **how)


def test_normalizations_that_onnxruntime_adds_to_the_standard_domain():
    agrees("LayerNormalization", [X, *ROWS[:2]], 11, 3)
    agrees("SimplifiedLayerNormalization", [X, floats(3, 4)], 14, 2, axis=1, stash_type=1)


def test_a_count_of_words_stays_an_integer_beside_16_bit_floats():
    inputs = [each.astype(np.float16) if each.dtype.kind == "f" else each for each in EMBEDDING]
    result, counts = ours("com.microsoft.EmbedLayerNormalization", [*inputs, MASK], 17, 2)
    assert (result.dtype, counts.dtype, counts.tolist()) == (np.float16, np.int32, [3, 1])


def test_statistics_stay_in_float32_beside_16_bit_floats():
    inputs = [each.astype(np.float16) for each in (X, X, ROWS[0])]
    agrees("com.microsoft.SkipLayerNormalization", inputs, 17, 4, tolerance=2e-3)


def test_an_unknown_activation_is_refused():
    with pytest.raises(rt.ModelError, match="activation='Mish' is not supported"):
        ours("com.microsoft.FusedConv", IMAGE, 17, activation="Mish")


def test_a_parameter_that_the_activation_lacks_is_refused():
    with pytest.raises(rt.ModelError, match="2 parameters for the activation 'HardSigmoid'"):
        ours("com.microsoft.FusedGemm", GEMM, 17, transB=1, **SELU | {"activation": "HardSigmoid"})
