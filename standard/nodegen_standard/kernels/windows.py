"""The two layouts of images, and the geometry of a window that slides over one."""

from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from nodegen_runtime.graph.signature import require
from nodegen_runtime.sizes.size import smaller
from nodegen_runtime.tensor import Array, Shape


def to_last(rank: int) -> Shape:
    """The permutation from channels-first to channels-last, for a tensor of that `rank`."""
    return (0, *range(2, rank), 1)


def to_first(rank: int) -> Shape:
    """The permutation from channels-last to channels-first, for a tensor of that `rank`."""
    return (0, rank - 1, *range(1, rank - 1))


def channels_last(array: Array, layout: str) -> Array:
    """A view with the axes [batch, *spatial, channels]."""
    return array if layout == "NHWC" else array.transpose(to_last(array.ndim))


def split_shape(shape: Shape, layout: str) -> tuple[int, int, Shape]:
    """The batch, the channels and the spatial sizes."""
    if layout == "NHWC":
        return shape[0], shape[-1], shape[1:-1]
    return shape[0], shape[1], shape[2:]


def join_shape(batch: int, channels: int, spatial: Shape, layout: str) -> Shape:
    return (batch, *spatial, channels) if layout == "NHWC" else (batch, channels, *spatial)


class Window(NamedTuple):
    """Where a window slides over an image. `window` makes one.

    Each field has an entry for each spatial axis. `sizes` are the image's, `before` and `after` are
    the pads, and `counts` is how many positions the window takes.
    """

    sizes: Shape
    kernels: Shape
    strides: Shape
    dilations: Shape
    before: Shape
    after: Shape
    counts: Shape

    @property
    def padded(self) -> Shape:
        """The spatial sizes of the image with its pads."""
        return tuple(map(sum, zip(self.before, self.sizes, self.after, strict=True)))

    @property
    def margins(self) -> list[tuple[int, int]]:
        """The pads of each axis of a channels-last image, as `np.pad` takes them."""
        return [(0, 0), *zip(self.before, self.after, strict=True), (0, 0)]

    def taps(self) -> Iterator[tuple[Shape, tuple[Any, ...], tuple[Any, ...]]]:
        """Yield three indices for each element of the kernel that ever lies on the image.

        The first is the element's own. The second picks, from a channels-last result, the positions
        at which it lies on the image. The third picks, from a channels-last image, what it meets
        there.
        """
        axes = []
        for size, kernel, stride, dilation, before, _, count in zip(*self, strict=True):
            reach = []
            for tap in range(kernel):
                shift = tap * dilation - before
                first = max(-(shift // stride), 0)
                end = min((size - 1 - shift) // stride + 1, count)
                if first < end:
                    met = slice(first * stride + shift, (end - 1) * stride + shift + 1, stride)
                    reach.append((tap, slice(first, end), met))
            axes.append(reach)
        for combination in product(*axes):
            element, positions, elements = zip(*combination, strict=True)
            yield element, (slice(None), *positions), (slice(None), *elements)

    def unfold(self, padded: Array) -> Array:
        """All windows of a `padded` channels-last array, as a view of it.

        The view's shape is `[batch, *counts, *kernels, channels]`.
        """
        batch, *steps, channel = padded.strides
        shape = (len(padded), *self.counts, *self.kernels, padded.shape[-1])
        moves = [s * k for s, k in zip(steps * 2, self.strides + self.dilations, strict=True)]
        return np.lib.stride_tricks.as_strided(padded, shape, (batch, *moves, channel))


def window(
    sizes: Shape,
    kernels: Shape,
    strides: Shape,
    pads: Shape,
    dilations: Shape,
    ceil_mode: bool = False,
) -> Window:
    """The `Window` of a convolution or a pool with these members, on an image of spatial `sizes`.

    Empty `strides` or `dilations` mean 1 for each axis, and empty `pads` mean none. Raises
    GraphError if a list has the wrong length or the window does not fit.
    """
    rank = len(sizes)
    strides, dilations = strides or (1,) * rank, dilations or (1,) * rank
    pads = pads or (0,) * 2 * rank
    require(len(kernels) == rank, f"a kernel of {rank} spatial axes")
    require(len(strides) == len(dilations) == rank, f"{rank} strides and dilations")
    require(len(pads) == 2 * rank, f"{2 * rank} pads")
    require(0 not in kernels + strides + dilations, "kernels, strides and dilations of at least 1")
    counts = []
    for axis, (size, stride) in enumerate(zip(sizes, strides, strict=True)):
        room = size + pads[axis] + pads[rank + axis] - (kernels[axis] - 1) * dilations[axis] - 1
        count = (room + (stride - 1) * ceil_mode) // stride + 1
        # Rounding up never adds a window that starts past the input.
        counts.append(smaller(count, -((size + pads[axis]) // -stride)) if ceil_mode else count)
        require(counts[-1] > 0, f"a window that fits the padded input in spatial axis {axis}")
    return Window(sizes, kernels, strides, dilations, pads[:rank], pads[rank:], tuple(counts))


def window_of(members: Mapping[str, Any], image: Shape, filter: Shape | None = None) -> Window:
    """The `Window` of a pool with these `members` on an `image` of that shape.

    With the shape of a `filter`, it is that of a convolution. The default `layout` is NHWC.
    """
    layout = members.get("layout", "NHWC")
    kernels = members["kernels"] if filter is None else split_shape(filter, layout)[2]
    steps = members["strides"], members["pads"], members["dilations"]
    return window(split_shape(image, layout)[2], kernels, *steps, members.get("ceil_mode", False))
