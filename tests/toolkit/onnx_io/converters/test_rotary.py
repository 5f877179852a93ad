import numpy as np
import pytest

import nodegen_runtime as rt
from single_op import agrees, floats, ours

OP = "com.microsoft.RotaryEmbedding"
TABLES, PLACES = [floats(7, 2), floats(7, 2, seed=1)], np.int64([[0, 6, 2], [3, 3, 1]])


@pytest.mark.parametrize(
    ("shape", "places", "how"),
    [
        ((2, 3, 8), PLACES, {}),
        ((2, 3, 12), np.int64([4]), {"num_heads": 2, "rotary_embedding_dim": 4}),
        ((2, 2, 3, 4), PLACES, {"interleaved": 1}),
    ],
)
def test_onnxruntimes_op(shape, places, how):
    agrees(OP, [floats(*shape), places, *TABLES], 17, **how)


@pytest.mark.parametrize(
    ("how", "message"),
    [({"is_packed_batching": 1}, "is_packed_batching=1"), ({"num_heads": 1}, "a cosine for each")],
)
def test_other_forms_are_refused(how, message):
    with pytest.raises(rt.ModelError, match=message):
        ours(OP, [floats(2, 3, 8), PLACES, *TABLES], 17, **how)
