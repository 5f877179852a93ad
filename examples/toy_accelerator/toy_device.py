"""The hand-written half of the toy backend: its hooks, IRGen case, check and kernels."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

import nodegen_runtime as rt

if TYPE_CHECKING:
    from toy_ops import IRBuilder, LoadWeightsInst, PanelMatMulNode

CAPACITY = 64 * 1024
"""The bytes of weights that the device holds at once."""


class ToyExecutor(rt.Executor):
    """A real device would also override `bind`, to launch its own code in place of a kernel."""

    def engine(self, inst: rt.Instruction) -> str:
        return "numpy" if inst.is_canonical else "toy"


class ToyBackend(rt.Backend):
    """Runs products with constant weights on the device, and all else in NumPy."""

    name = "toy"

    def should_lower(self, node: rt.Node, has_case: bool) -> bool:
        # Lowering a dense layer gives a matrix product, which the matrix unit can take.
        return not has_case or node.kind == "FullyConnected"

    def load(self, ir: rt.IRFunction) -> rt.Executor:
        return ToyExecutor()


def irgen_panel_matmul(irgen: rt.IRGen, builder: IRBuilder, node: PanelMatMulNode) -> None:
    loaded = builder.create_alloc_activation("loaded", node.panels.type)
    builder.create_load_weights(loaded, irgen.buffer(node.panels))
    dest, src = irgen.allocate(node.result), irgen.buffer(node.input)
    builder.create_multiply(dest, src, loaded, relu=node.relu, name=node.name)


def check_capacity(inst: LoadWeightsInst) -> None:
    if inst.src.nbytes > CAPACITY:
        raise rt.GraphError(f"the device holds {CAPACITY} bytes of weights, not {inst.src.nbytes}")


def load_weights(dest: np.ndarray, src: np.ndarray) -> None:
    dest[...] = src


def multiply(
    dest: np.ndarray, src: np.ndarray, panels: np.ndarray, accumulator: np.ndarray, *, relu: bool
) -> None:
    sums = accumulator.view(np.float32).reshape(len(src), 4)
    for index, panel in enumerate(panels):
        np.matmul(src, panel, out=sums)
        if relu:
            np.maximum(sums, 0, out=sums)
        columns = dest[:, 4 * index : 4 * index + 4]
        columns[...] = sums[:, : columns.shape[1]]
