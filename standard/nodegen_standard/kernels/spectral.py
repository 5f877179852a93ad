"""Serves specs/spectral.yaml."""

import numpy as np

from nodegen_runtime.tensor import Array
from nodegen_standard.kernels.numerics import widened


def fft(result: Array, input: Array, *, inverse: bool) -> None:
    parts = np.ascontiguousarray(widened(input))
    numbers = parts.view(np.result_type(parts, 1j))[..., 0]
    spectrum = np.fft.ifft(numbers) if inverse else np.fft.fft(numbers)
    result[..., 0], result[..., 1] = spectrum.real, spectrum.imag
