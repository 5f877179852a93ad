"""Counts the terms that the C backend's fused instructions add up, since they have no formula."""

import math
from typing import Any

from nodegen_c_ops import CAttentionInst, CConvolutionInst, CElementInst, CMatMulInst, CReduceInst
from nodegen_c_reference.fused import Strided


def fused_steps(inst: Any) -> int | None:
    """The terms of all reductions of an instruction, or None if it is no such instruction."""
    if isinstance(inst, CMatMulInst):
        return inst.result.size * inst.lhs.shape[-2 if inst.transpose_lhs else -1]
    if isinstance(inst, CConvolutionInst):
        return inst.result.size * inst.filter.size // max(inst.result.shape[-1], 1)
    if isinstance(inst, CAttentionInst):
        query, key = (Strided.of(each).shape for each in (inst.query_view, inst.key_view))
        return (math.prod(query) + inst.result.size) * key[-1]
    if isinstance(inst, CElementInst):
        lengths = [step[1] for step in inst.steps.steps if step[0] == "counter"]
        return inst.result.size * math.prod(each for each in lengths if isinstance(each, int))
    return math.prod(inst.shape) if isinstance(inst, CReduceInst) else None
