"""A share of the random nests of If, Loop and Scan."""

import pytest

import nested_graphs
import nested_models


@pytest.mark.parametrize(("backend", "seeds"), [("interpreter", range(10)), ("c", [5])])
def test_graphs_agree_with_plain_python(backend, seeds):
    for seed in seeds:
        nested_graphs.check(seed, backend, runs=3)


@pytest.mark.parametrize(("backend", "seeds"), [("interpreter", range(10)), ("c", [4])])
def test_models_agree_with_onnxruntime(tmp_path, backend, seeds):
    runs = [nested_models.check(seed, tmp_path, backend, most_runs=3) for seed in seeds]
    assert sum(runs) > 2 * len(runs)
