"""Spec functions that are written for plain integers get the right answer at every size."""

import re
from importlib import import_module

import numpy as np
import pytest

import nodegen_runtime as rt
from helpers import new_builder
from nodegen_toolkit.c_backend import CBackend

SPEC = """
functions:
  factor_for: looking_kernels.chained
  is_small: looking_kernels.is_small
  bucket_size: looking_kernels.bucket
  capped_size: looking_kernels.capped
  buggy_size: looking_kernels.buggy
nodes:
  Chained:
    inputs: {input: "float32[n]"}
    results: {result: "float32[n]"}
    lower: input * factor_for(n)
  Small:
    inputs: {input: "float32[n]"}
    results: {result: "float32[n]"}
    lower: -input if is_small(n) else input * 2
  Counted:
    inputs: {input: "float32[n]"}
    results: {result: "float32[n]"}
    lower: input * len(range(n))
  Buggy:
    inputs: {input: "float32[n]"}
    results: {result: "float32[n]"}
    lower: input * buggy_size(n)
  Bucket:
    inputs: {input: "float32[n]"}
    results: {result: "float32[bucket_size(n)]"}
    lower: input[:bucket_size(n)]
  Capped:
    inputs: {input: "float32[n]"}
    results: {result: "float32[capped_size(n)]"}
    lower: input[:capped_size(n)]
"""
KERNELS = """
from collections import ChainMap

def chained(n):
    return ChainMap({2: 10.0}).get(n, 1.0)

def is_small(n):
    return n in {2, 3}

def bucket(n):
    return {3: 1}.get(n, n)

def capped(n):
    return n if n < 10_000 or n < 20_000 else 20_000

def buggy(n):
    return 2 if isinstance(n, int) else n.no_such_attribute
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


def compiled(pack, method, backend="interpreter"):
    """A program in which only `x` meets the op, and its statistics."""
    g, statistics = new_builder(pack.GraphBuilder), rt.Statistics()
    g.save("y", getattr(g, method)(g.placeholder("x", "float32", [rt.Dim("n", example=5)])))
    g.save("z", g.neg(g.placeholder("other", "float32", [rt.Dim("m")])))
    return rt.compile(g.function, backend, statistics=statistics), statistics


def run(program, n, m=2):
    return program.run({"x": np.ones(n, "f"), "other": np.ones(m, "f")})["y"]


@pytest.mark.parametrize(
    ("method", "cause"),
    [
        ("small", r"n: in the lowering of %small.* the size n varies, so it cannot be hashed"),
        ("counted", "n: the pass 'lower' needs the number itself"),
        ("bucket", "n: a type rule needs the number itself"),
    ],
)
def test_a_fallback_fixes_only_its_own_size_and_is_counted_with_its_cause(pack, method, cause):
    program, statistics = compiled(pack, method)
    for n, m in [(5, 2), (5, 9), (3, 4), (3, 7)]:
        run(program, n, m)
    ((found, count),) = statistics.fallbacks.items()
    assert re.match(cause, found) and count == program.compilations == 2
    assert f"         2  {found}" in str(statistics)


def test_a_bug_on_the_symbolic_path_shows(pack):
    with pytest.raises(AttributeError, match="no_such_attribute"):
        compiled(pack, "buggy")


@pytest.mark.parametrize(
    ("method", "lengths"), [("bucket", {3: 1, 4: 4}), ("capped", {15_000: 15_000, 30_000: 20_000})]
)
def test_a_type_holds_past_each_branch_of_its_rule(pack, method, lengths):
    program, _ = compiled(pack, method)
    assert {n: len(run(program, n)) for n in lengths} == lengths


class Empty(rt.Backend):
    pass


class EmptyC(CBackend):
    pass


class Hooked(rt.Backend):
    def transform(self, function):
        assert all(type(size) is int for type_ in function.inputs.values() for size in type_.shape)


class HookedC(Hooked, CBackend):
    pass


class OptedIn(rt.Backend):
    takes_varying_sizes = True

    def transform(self, function):
        assert isinstance(function.inputs["x"].shape[0], rt.Dim)


@pytest.mark.parametrize(
    ("backend", "takes_sizes"),
    [(Empty, True), (EmptyC, True), (OptedIn, True), (Hooked, False), (HookedC, False)],
)
def test_only_a_backend_with_code_of_its_own_has_to_opt_in(pack, backend, takes_sizes):
    program, statistics = compiled(pack, "neg", backend())
    assert run(program, 7).tolist() == [-1] * 7
    assert program.compilations == (1 if takes_sizes else 2)
    cause = f"n: the backend {backend.name!r} takes no sizes that vary"
    assert statistics.fallbacks[cause] == (0 if takes_sizes else 2)
