"""Holds our outputs for a case against the peers'."""

import re

import ml_dtypes
import numpy as np

import nodegen_runtime as rt
from nodegen_ops.onnx import backend
from nodegen_runtime.tensor import FLOAT, NARROW
from toolkit.onnx_io.sweep.case import Case
from toolkit.onnx_io.sweep.differences import REFUSALS, SINGLE_CONSTANTS, trusted_peers
from toolkit.onnx_io.sweep.peers import answers, model_and_feeds, output_types
from toolkit.onnx_io.sweep.recipes import RECIPES, binary, cast, clip, unary, where

ELEMENT_WISE = (binary, cast, clip, unary, where)


def draw(name):
    case = Case(name)
    with np.errstate(all="ignore"):
        RECIPES[case.op](case)
    return case


def verdict(case):
    """Says how a case passes, or raises AssertionError."""
    model, feeds = model_and_feeds(case)
    expected = answers(case, trusted_peers(case))
    try:
        found = backend.prepare(model, optimize=case.flip()).run(feeds)
    except rt.ModelError as error:
        assert re.search(REFUSALS, str(error)), f"{error}\n{case}"
        return "refused as documented"
    followed = set(expected)
    for index, (ours, dtype) in enumerate(zip(found, output_types(model), strict=True)):
        assert dtype is None or ours.dtype == dtype, f"output {index} is {ours.dtype}\n{case}"
        matches = {name: _matches(case, ours, each[index]) for name, each in expected.items()}
        followed &= {name for name, each in matches.items() if each.all()}
        if matches and not np.logical_or(*[*matches.values(), False][:2]).all():
            theirs = "".join(f"\n{name}: {each[index]!r}" for name, each in expected.items())
            raise AssertionError(f"output {index} differs\n{case}\nours: {ours!r}{theirs}")
    if not expected:
        return "ran, with no peer to compare"
    if followed == set(expected):
        return "agrees with both" if len(expected) == 2 else "agrees with the one peer that runs"
    return f"the peers differ; agrees with {followed.pop() if followed else 'each in part'}"


def _matches(case, ours, theirs):
    """For each element, whether it is within rounding of the peer's."""
    if ours.shape != theirs.shape:
        return np.array(False)
    with np.errstate(all="ignore"):
        if ours.dtype in NARROW:
            ours, theirs = ours.astype(float), theirs.astype(float)
            return (ours == theirs) | (np.isnan(ours) & np.isnan(theirs))
        if ours.dtype not in FLOAT:
            # A value that is rounded to an integer may lie next to a tie.
            is_rounded = case.op.startswith("QLinear") or _interpolates(case)
            is_next = (ours - theirs == 1) | (theirs - ours == 1) if is_rounded else False
            return (ours == theirs) | is_next
        limits = ml_dtypes.finfo(ours.dtype)
        rounded, exact = theirs.astype(ours.dtype).astype(float), theirs.astype(float)
        ours = ours.astype(float)
        working = 1e-12 if limits.bits == 64 and _works_in_float64(case) else 4e-6
        allowed = (0.51 * float(limits.eps) + working) * np.abs(exact)
        allowed += max(float(limits.smallest_subnormal), 1e-37 if limits.bits < 64 else 1e-300)
        if RECIPES[case.op] not in ELEMENT_WISE:
            allowed += 4 * working * np.abs(exact[np.isfinite(exact)]).max(initial=0)
        allowed += working * _cancelling_size(case)
        is_close = np.isfinite(exact) & (np.abs(ours - exact) <= allowed)
        return is_close | (ours == rounded) | (np.isnan(ours) & np.isnan(exact))


def _works_in_float64(case):
    first = case.arrays[0].dtype
    return case.op not in SINGLE_CONSTANTS and (first == np.float64 or first not in FLOAT)


def _interpolates(case):
    return case.op in ("Resize", "Upsample") and case.attributes.get("mode") in ("linear", "cubic")


def _cancelling_size(case):
    """The size of the terms of an op whose result can be far smaller than they are."""
    sizes = [np.abs(each.astype(float)).max(initial=0) for each in case.arrays if each is not None]
    if case.op in ("Sum", "Mean", "ReduceSum", "ReduceMean", "GlobalAveragePool"):
        return max(sizes)
    if case.op in ("Einsum", "Gemm", "MatMul", "GroupedMatMul", "CausalConvWithState"):
        return np.prod(sizes[: 3 if case.op == "Einsum" else 2])
    if case.op == "GeGLU":
        # Far below zero, GELU is the small difference between erf and -1.
        return np.abs(case.arrays[1].astype(float))
    if case.op.endswith("Normalization") and case.arrays[0].dtype == np.float32:
        # The mean is rounded, and the distances from it may be small.
        return sizes[0] / 4 if case.style == "offset" else 0
    return int(case.op.endswith("Window") or case.op in ("Gelu", "HardSigmoid", "HardSwish"))
