"""Spec functions that are written for plain integers get the right answer at every size."""

from importlib import import_module

import numpy as np
import pytest

import nodegen_runtime as rt
from helpers import new_builder

SPEC = """
functions:
  factor_for: looking_kernels.chained
  is_small: looking_kernels.is_small
nodes:
  Chained:
    inputs: {input: "float32[n]"}
    results: {result: "float32[n]"}
    lower: input * factor_for(n)
  Small:
    inputs: {input: "float32[n]"}
    results: {result: "float32[n]"}
    lower: -input if is_small(n) else input * 2
"""
KERNELS = """
from collections import ChainMap

def chained(n):
    return ChainMap({2: 10.0}).get(n, 1.0)

def is_small(n):
    return n in {2, 3}
"""


@pytest.fixture(scope="module")
def pack(make_pack):
    return import_module(make_pack("looking", SPEC, KERNELS))


@pytest.mark.parametrize("backend", ["interpreter", "c"])
@pytest.mark.parametrize("method", ["chained", "small"])
def test_a_table_of_sizes(pack, backend, method):
    g = new_builder(pack.GraphBuilder)
    g.save("y", getattr(g, method)(g.placeholder("x", "float32", [rt.Dim("n", example=5)])))
    program = rt.compile(g.function, backend)
    for n, factor in {"chained": {5: 1, 2: 10}, "small": {5: 2, 3: -1}}[method].items():
        assert program.run({"x": np.ones(n, "f")})["y"].tolist() == [factor] * n
