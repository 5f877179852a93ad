"""Cuts the device's nodes into tiles, and emits the instructions for each."""

from typing import Any

import nodegen_runtime as rt
from nodegen_toolkit import targets
from nodegen_toolkit.targets import Region, Tile

ROOM = 255 * 1024
"""The bytes of the SRAM, less what aligning the buffers may take."""
VECTOR_LENGTH = 8192
"""The elements that one instruction adds."""


class NPU(targets.Accelerator):
    """With 2 `buffers` for each operand, a tile is loaded while the one before is worked on."""

    name = "npu"

    def __init__(self, host: str = "interpreter", buffers: int = 2) -> None:
        super().__init__(host)
        self.buffers = buffers


class Stream:
    """Moves regions of one tensor through buffers in the SRAM, of `size` elements each."""

    def __init__(self, builder: Any, tensor: rt.Buffer, size: int, buffers: int) -> None:
        self.builder, self.tensor = builder, tensor
        self.slots = targets.Slots(builder, tensor.name, tensor.dtype, size, "sram", buffers)
        self.latest: dict[Region, rt.Buffer] = {}

    def load(self, region: Region, shape: tuple[int, ...]) -> rt.Buffer:
        """A buffer that holds the region in `shape`. The latest region is not loaded again."""
        if region not in self.latest:
            self.latest = {region: self.slots.take(shape)}
            part = targets.strided_part(self.builder, self.tensor, region, levels=3)
            self.builder.create_load(self.latest[region], *part)
        return self.latest[region]

    def store(self, region: Region, tile: rt.Buffer) -> None:
        far, counts, strides = targets.strided_part(self.builder, self.tensor, region, levels=3)
        self.builder.create_store(far, tile, counts, strides)


def layer_tiles(node: Any, buffers: int, has_scale: bool) -> list[Tile]:
    """Cuts a layer into tiles that fit the SRAM and the instructions' fields of 16 bits."""

    def fits(tile: Tile) -> bool:
        # A sum takes 4 bytes, and its level 1 more. A channel has 4 each for its bias and scale.
        results, channels = tile.result.size * (5 if has_scale else 4), tile.result.shape[-1] * 8
        needed = buffers * (tile.input.size + tile.weights.size + results + channels)
        return needed <= ROOM and max(*tile.input.shape, *tile.result.shape) < 1 << 16

    return targets.convolution_tiles(
        node.input.shape, node.filter.shape, fits, strides=node.strides, pads=node.pads, multiple=32
    )


def irgen_layer(irgen: rt.IRGen, builder: Any, node: Any) -> None:
    """Emits a LayerSums or a LayerLevels, tile by tile."""
    buffers, has_scale = irgen.backend.buffers, node.kind == "LayerLevels"
    tiles = layer_tiles(node, buffers, has_scale)
    # The result may have any shape, so view it as [batch, rows, columns, channels].
    first, last = tiles[0].result, tiles[-1].result
    shape = [start + size for start, size in zip(last.start, last.shape, strict=True)]
    whole = builder.create_tensor_view(
        irgen.allocate(node.result), rt.TensorType(node.result.dtype, shape)
    )
    inputs = Stream(builder, irgen.buffer(node.input), max(t.input.size for t in tiles), buffers)
    filters = Stream(builder, irgen.buffer(node.filter), tiles[0].weights.size, buffers)
    # These are the bias, and the scale if there is one.
    vectors = [Stream(builder, irgen.buffer(v), first.shape[-1], buffers) for v in node.inputs[2:]]
    results = Stream(builder, whole, first.size, buffers)
    accumulators = results.slots
    if has_scale:
        accumulators = targets.Slots(builder, "sums", "int32", first.size, "sram", buffers)

    def load(tile: Tile) -> list[rt.Buffer]:
        channels = Region(tile.result.start[-1:], tile.result.shape[-1:])
        input = inputs.load(tile.input, tile.input.shape[1:])
        filter = filters.load(tile.weights, tile.weights.shape)
        return [input, filter, *(vector.load(channels, channels.shape) for vector in vectors)]

    for tile, (input, filter, *per_channel) in targets.prefetched(tiles, load, buffers - 1):
        if tile.is_first:
            done = sums = accumulators.take(tile.result.shape[1:])
        builder.create_convolve(
            sums, input, filter, node.zero, node.strides, tile.pads[:2], not tile.is_first
        )
        if tile.is_last:
            if has_scale:
                done = results.slots.take(sums.shape)
                builder.create_rescale(done, sums, *per_channel, node.result_zero)
            else:
                builder.create_add_bias(sums, *per_channel)
            results.store(tile.result, done)


def irgen_add(irgen: rt.IRGen, builder: Any, node: Any) -> None:
    """Emits a QuantizedAdd, on one piece of its flattened operands after another."""
    buffers, size = irgen.backend.buffers, node.result.size
    scales = [each.node.payload.item() for each in (node.lhs_scale, node.rhs_scale, node.scale)]
    zeros = [each.node.payload.item() for each in (node.lhs_zero, node.rhs_zero, node.zero_point)]
    tensors = irgen.buffer(node.lhs), irgen.buffer(node.rhs), irgen.allocate(node.result)
    flat = [builder.create_tensor_view(each, rt.TensorType("int8", [size])) for each in tensors]
    *inputs, results = (Stream(builder, each, VECTOR_LENGTH, buffers) for each in flat)
    parts = [
        Region((at,), (min(VECTOR_LENGTH, size - at),)) for at in range(0, size, VECTOR_LENGTH)
    ]

    def load(part: Region) -> list[rt.Buffer]:
        return [stream.load(part, part.shape) for stream in inputs]

    for part, loaded in targets.prefetched(parts, load, buffers - 1):
        done = results.slots.take(part.shape)
        builder.create_add_levels(done, *loaded, scales, zeros)
        results.store(part, done)
