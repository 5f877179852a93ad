"""Moves unsigned levels into `int8`, for a device that multiplies only signed bytes."""

from collections.abc import Callable
from itertools import product

import numpy as np

import nodegen_ops as ops
import nodegen_runtime as rt
from nodegen_runtime.editing import erase_dead
from nodegen_runtime.graph.storage import payload
from nodegen_runtime.tensor import DType, as_dtype
from nodegen_toolkit.targets.trials import FORMS, Levels, Trial

_INT8, _UINT8 = as_dtype("int8"), as_dtype("uint8")


def sign_levels(
    function: rt.Function, device: rt.Backend, is_on_device: Callable[[rt.Node], bool]
) -> None:
    """Take 128 off the levels and the zero points between Quantize and Dequantize nodes.

    They then stand for the same numbers. It is done only if the device gains by it.
    """

    def multiplies(dtype: DType) -> bool:
        kinds = (Levels(dtype, _INT8, each, each) for each in (True, False))
        trials = (Trial(function, *each) for each in product(kinds, FORMS))
        return any(trial.on(device, is_on_device).product for trial in trials)

    quantizers = [node for node in function.nodes if _is_only_dequantized(node)]
    if not quantizers or multiplies(_UINT8) or not multiplies(_INT8):
        return
    g = ops.GraphBuilder(function)

    def signed(zero: rt.Value) -> rt.Value:
        return g.constant(zero.name, (np.asarray(payload(zero), int) - 128).astype(_INT8))

    for old in quantizers:
        input, scale, zero = old.inputs
        levels = g.quantize(input, scale, signed(zero), name=old.name, **old.members)
        rt.set_origins(levels.node, rt.origins(old))
        for user in old.results[0].users:
            real = g.dequantize(levels, user.inputs[1], signed(user.inputs[2]), name=user.name)
            rt.set_origins(real.node, rt.origins(user))
            user.results[0].replace_all_uses_with(real)
    erase_dead(function)


def _is_only_dequantized(node: rt.Node) -> bool:
    """Whether it makes unsigned levels that only Dequantize nodes read, all with known zeros."""
    if not isinstance(node, ops.QuantizeNode) or node.result.dtype != _UINT8:
        return False
    users = node.result.users
    return all(isinstance(user, ops.DequantizeNode) for user in users) and all(
        each.predicate is None and payload(each.inputs[2]) is not None for each in (node, *users)
    )
