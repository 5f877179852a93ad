"""Storages, against arrays that NumPy has padded and transposed."""

from itertools import permutations, product

import numpy as np
import pytest

import nodegen_runtime as rt
from helpers import new_builder
from nodegen_toolkit.targets.compiler.relaying import laid_out
from nodegen_toolkit.targets.compiler.storage import Digit, Storage

PIXELS, BLOCK = 6, 4
CASES = list(product([8, 10, 3], permutations(range(3))))


def stored(channels, order):
    """A storage of pixels by channels in blocks, and the number of the element in each place."""
    blocks = -(-channels // BLOCK)
    numbers = np.arange(PIXELS * channels).reshape(PIXELS, channels)
    padded = np.pad(numbers, [(0, 0), (0, blocks * BLOCK - channels)], constant_values=-1)
    array = padded.reshape(PIXELS, blocks, BLOCK).transpose(order).copy()
    pixel, block, inside = (array.strides[order.index(e)] // array.itemsize for e in range(3))
    digits = [
        Digit(1, min(BLOCK, channels), BLOCK, inside),
        Digit(BLOCK, channels, blocks, block),
        Digit(channels, numbers.size, PIXELS, pixel),
    ]
    return Storage.of(digits), array.ravel()


def places(storage, channels):
    """Where each element lies, by the strides that a layer is given for its loops."""
    loops = [(channels, PIXELS, PIXELS * channels), (BLOCK, -(-channels // BLOCK), channels)]
    loops.append((1, BLOCK, channels))
    strides = [storage.stride_of(*each) if each[1] > 1 else 0 for each in loops]
    pixel, channel = np.indices((PIXELS, channels))
    return storage.start + np.tensordot(strides, [pixel, *divmod(channel, BLOCK)], 1)


@pytest.mark.parametrize(("channels", "order"), CASES)
def test_the_host_and_a_layer_find_each_element_in_one_place(channels, order):
    storage, expected = stored(channels, order)
    g, numbers = new_builder(), np.arange(PIXELS * channels)
    (found,) = rt.evaluate([laid_out(g, g.constant("x", numbers), storage.relaying(fill=-1))])
    assert found.ravel().tolist() == expected.tolist() and storage.size == expected.size
    assert expected[places(storage, channels)].ravel().tolist() == numbers.tolist()


@pytest.mark.parametrize("order", list(permutations(range(3))))
@pytest.mark.parametrize(("first", "size"), [(0, 4), (4, 4), (4, 6), (8, 2)])
def test_a_piece_lies_where_its_channels_do(order, first, size):
    storage, numbers = stored(10, order)
    expected = np.arange(PIXELS * 10).reshape(PIXELS, 10)[:, first : first + size]
    assert (numbers[places(storage.piece(1, 10, first, size), size)] == expected).all()


def test_what_has_no_one_stride_is_refused():
    blocked, plain = stored(8, (1, 0, 2))[0], Storage.plain(PIXELS * 10)
    assert blocked.stride_of(1, 8, 8) is None and blocked.piece(1, 8, 2, 4) is None
    assert plain.stride_of(1, 12, 10) is None and plain.stride_of(1, 10, 10) == 1
    # The pads after 10 channels would pass for the next pixel.
    assert stored(10, (0, 1, 2))[0].stride_of(1, 12, 20) is None
    assert stored(8, (0, 1, 2))[0] == Storage.plain(PIXELS * 8)
