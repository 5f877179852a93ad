"""Tiles, and the strided transfers that move them."""

from random import Random

import numpy as np
import pytest

import nodegen_runtime as rt
from helpers import run
from nodegen_ops import IRBuilder
from nodegen_toolkit.targets import (
    Region,
    convolution_tiles,
    prefetched,
    product_tiles,
    strided_bytes,
    strided_part,
)


def elements(tile):
    return tile.input.size + tile.weights.size + tile.result.size


def plain_convolution(x, w, strides, pads, dilations):
    rank = x.ndim - 2
    padded = np.pad(x, [(0, 0), *zip(pads[:rank], pads[rank:], strict=True), (0, 0)])
    reaches = (np.array(w.shape[1:-1]) - 1) * dilations + 1
    counts = (np.array(padded.shape[1:-1]) - reaches) // strides + 1
    result = np.zeros((len(x), *counts, len(w)))
    for place in np.ndindex(*counts):
        for tap in np.ndindex(*w.shape[1:-1]):
            at = np.array(place) * strides + np.array(tap) * dilations
            result[:, *place] += padded[:, *at] @ w[:, *tap].T
    return result


@pytest.mark.parametrize("seed", range(40))
def test_the_tiles_of_a_convolution_add_up_to_it(seed):
    random, numbers = Random(seed), np.random.default_rng(seed)
    rank, channels = random.choice([1, 2, 2, 3]), random.randint(1, 5)

    def draw(low, high, count=rank):
        return [random.randint(low, high) for _ in range(count)]

    x = numbers.integers(-9, 9, (random.randint(1, 2), *draw(3, 8 - rank), channels))
    w = numbers.integers(-9, 9, (random.randint(1, 5), *draw(1, 2), channels))
    window = {"strides": draw(1, 3), "pads": draw(0, 5 - rank, 2 * rank), "dilations": draw(1, 2)}
    room = random.randint(3**rank + 2**rank + 1, 150)
    expected = plain_convolution(x, w, **window)
    found = np.full(expected.shape, np.nan)
    tiles = convolution_tiles(x.shape, w.shape, lambda tile: elements(tile) <= room, **window)
    for tile, following in zip(tiles, [*tiles[1:], None], strict=True):
        assert elements(tile) <= room
        assert tile.is_last == (following is None or following.result != tile.result)
        own = window | {"pads": tile.pads}
        part = plain_convolution(x[tile.input.slices], w[tile.weights.slices], **own)
        assert part.shape == tile.result.shape
        found[tile.result.slices] = part if tile.is_first else found[tile.result.slices] + part
    np.testing.assert_array_equal(found, expected)
    operands = x.astype("float64"), w.astype("float64")
    built = run(lambda g, x, w: g.convolution(x, w, layout="NHWC", **window), *operands)
    np.testing.assert_array_equal(found, built)


def test_a_product_keeps_the_operand_that_fits_and_loads_each_element_once():
    tiles = product_tiles(1000, 20, 30, lambda tile: elements(tile) <= 2000)
    assert {tile.weights for tile in tiles} == {Region((0, 0), (20, 30))}
    assert sum(tile.input.size for tile in tiles) == 1000 * 20


def test_channels_are_cut_in_multiples_but_for_the_edge():
    tiles = product_tiles(1, 100, 70, lambda tile: tile.weights.size <= 1024, multiple=32)
    assert {tile.weights.shape for tile in tiles} == {(32, 32), (4, 32), (32, 6), (4, 6)}


def test_fits_is_shown_the_pads():
    with pytest.raises(rt.CompileError, match="however small"):
        convolution_tiles([1, 8, 1], [1, 3, 1], lambda tile: not any(tile.pads), pads=[0, 1])


def test_empty_and_impossible_work():
    assert product_tiles(0, 3, 3, bool) == product_tiles(3, 3, 0, bool) == []
    assert [(t.result.shape, t.is_first, t.is_last) for t in product_tiles(2, 0, 3, bool)] == [
        ((2, 3), True, True)
    ]
    with pytest.raises(rt.CompileError, match="fits, however small"):
        product_tiles(5, 5, 5, lambda tile: elements(tile) < 3)
    with pytest.raises(rt.CompileError, match="expected the shapes"):
        convolution_tiles([1, 4, 2], [1, 1, 3], bool)
    with pytest.raises(rt.CompileError, match="and 2 pads"):
        convolution_tiles([1, 4, 2], [1, 1, 2], bool, pads=[1])
    with pytest.raises(rt.CompileError, match="multiple: expected 1 or more"):
        product_tiles(5, 5, 5, bool, multiple=0)
    with pytest.raises(rt.CompileError, match="cannot be negative"):
        product_tiles(-5, 5, 5, bool)


def test_too_many_tiles_are_refused_before_any_is_made():
    with pytest.raises(rt.CompileError, match="more tiles than the limit of 1,048,576"):
        product_tiles(10**12, 1, 1, lambda tile: tile.result.size == 1)


def test_a_huge_convolution_is_refused_after_a_short_search():
    asked = []

    def fits(tile):
        asked.append(tile.result.shape)
        return tile.result.size <= 4096

    with pytest.raises(rt.CompileError, match="more tiles than the limit"):
        convolution_tiles((1, 10_000, 10_000, 10_000, 512), (512, 3, 3, 3, 512), fits)
    assert 0 < len(asked) < 100_000


@pytest.mark.parametrize("seed", range(30))
def test_a_strided_part_has_the_regions_bytes(seed):
    random, array = Random(seed), np.arange(120, dtype="int16").reshape(2, 3, 4, 5)
    starts = [random.choice([0, random.randrange(size)]) for size in array.shape]
    room = np.subtract(array.shape, starts).tolist()
    region = Region(starts, [random.choice([n, n, random.randint(0, n)]) for n in room])
    builder = IRBuilder(rt.IRFunction("main"))
    tensor = builder.create_weight("x", rt.TensorType(array.dtype, array.shape))
    view, counts, strides = strided_part(builder, tensor, region, levels=4)
    _, start, end = rt.byte_range(view)
    operand = array.reshape(-1).view("uint8")[start:end]
    assert strided_bytes(operand, counts, strides).tobytes() == array[region.slices].tobytes()


def test_whole_rows_need_one_loop_and_a_block_two():
    builder = IRBuilder(rt.IRFunction("main"))
    tensor = builder.create_weight("x", rt.TensorType("int32", [6, 5]))
    assert strided_part(builder, tensor, Region((2, 0), (3, 5)), 1)[1:] == ((60,), ())
    assert strided_part(builder, tensor, Region((2, 1), (3, 2)))[1:] == ((3, 8), (20,))
    with pytest.raises(rt.CompileError, match="needs 2 loops, not 1"):
        strided_part(builder, tensor, Region((2, 1), (3, 2)), 1)
    with pytest.raises(rt.CompileError, match="does not lie in"):
        strided_part(builder, tensor, Region((0, 4), (1, 2)))


def test_prefetching_loads_ahead():
    loaded = []
    assert [(item, len(loaded)) for item, _ in prefetched("abc", loaded.append)] == [
        ("a", 2),
        ("b", 3),
        ("c", 3),
    ]
