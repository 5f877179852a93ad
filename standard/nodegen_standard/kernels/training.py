"""Serves specs/training.yaml."""

import numpy as np

from nodegen_runtime.tensor import Array
from nodegen_standard.kernels.gather_scatter import check_indices
from nodegen_standard.kernels.numerics import widened


def _labelled(probabilities: Array, labels: Array) -> tuple[Array, Array]:
    check_indices(labels, probabilities.shape[1], negative=False)
    return np.arange(len(labels)), labels


def cross_entropy(dest: Array, probabilities: Array, labels: Array) -> None:
    dest[...] = -np.log(widened(probabilities[_labelled(probabilities, labels)])).sum()


def cross_entropy_grad(
    probabilities: Array, labels: Array, dest_grad: Array, probabilities_grad: Array
) -> None:
    picks = _labelled(probabilities, labels)
    probabilities_grad[...] = 0
    probabilities_grad[picks] = -dest_grad / probabilities[picks]
