"""Says where each element of a tensor lies, in a way that holds for any shape it is seen in.

Number the elements in their usual order. A storage reads that number as *digits*, and gives each
digit a stride. So 49 pixels of 32 channels, in blocks of 16 channels, have three digits: the
channel within its block, the block, and the pixel.

| Digit   | `step` | `end` | `extent` | `stride` |
|---------|--------|-------|----------|----------|
| channel | 1      | 16    | 16       | 1        |
| block   | 16     | 32    | 2        | 784      |
| pixel   | 32     | 1568  | 49       | 16       |

With 24 channels the block would end at 24, where the pixel would start. The rest of it is pads.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

from nodegen_toolkit.targets.compiler.relaying import Relaying
from nodegen_toolkit.targets.encodings import HOST


class Digit(NamedTuple):
    """It counts in `step`s up to `end`, and has `extent` places, `stride` elements apart."""

    step: int
    end: int
    extent: int
    stride: int

    @property
    def is_padded(self) -> bool:
        return self.step * self.extent > self.end


class Storage(NamedTuple):
    """The `digits` of a tensor, the lowest first. It starts `start` elements into its `memory`.

    On the host, that counts from the start of its buffer.
    """

    digits: tuple[Digit, ...]
    start: int = 0
    memory: str = HOST

    @staticmethod
    def of(digits: Iterable[Digit], start: int = 0) -> Storage:
        """The storage with as few digits as can be, so that equal ones compare as equal."""
        found: list[Digit] = []
        for each in (each for each in digits if each.extent > 1):
            last = found[-1] if found else None
            if last and not last.is_padded and each.stride == last.stride * last.extent:
                found[-1] = last._replace(end=each.end, extent=last.extent * each.extent)
            else:
                found.append(each)
        return Storage(tuple(found), start)

    @staticmethod
    def plain(size: int) -> Storage:
        """The storage that the host computes with."""
        return Storage.of([Digit(1, size, size, 1)])

    @property
    def size(self) -> int:
        """How many elements it has, with its pads."""
        return math.prod(each.extent for each in self.digits)

    @property
    def seams(self) -> frozenset[int]:
        """The steps at which one digit ends and another begins."""
        return frozenset(each.step for each in self.digits[1:])

    def stride_of(self, step: int, extent: int, end: int) -> int | None:
        """The stride of a loop of `extent` such steps, or None if its elements have no one stride.

        The loop goes through a dimension that ends at `end`, after which it must find pads.
        """
        digit = next((each for each in reversed(self.digits) if each.step <= step), None)
        if digit is None or step % digit.step or step * extent > digit.step * digit.extent:
            return None
        if digit.end != end if step * extent > end else digit.end < step * extent:
            return None
        return step // digit.step * digit.stride

    def piece(self, step: int, whole: int, first: int, size: int) -> Storage | None:
        """The storage of `size` indices from `first` on, of a dimension that has `whole` of them.

        One index of it is `step` elements. Returns None if the piece would cut a block.
        """
        digits = _cut_at(_cut_at(list(self.digits), step), step * whole)
        inside = [each for each in digits if step <= each.step < step * whole]
        if not inside or (inside[0].step, inside[-1].end) != (step, step * whole):
            return None
        top, is_last = inside[-1], first + size == whole
        if first * step % top.step or (size * step % top.step and not is_last):
            return None
        skipped, found = first * step // top.step, []
        for each in digits:
            if each is top:
                extent = top.extent - skipped if is_last else size * step // top.step
                found.append(each._replace(end=size * step, extent=extent))
            elif each.step >= step * whole:
                found.append(
                    each._replace(step=each.step // whole * size, end=each.end // whole * size)
                )
            else:
                found.append(each._replace(end=min(each.end, size * step)))
        return Storage.of(found, self.start + skipped * top.stride)

    def relaying(self, fill: float = 0) -> Relaying:
        """How the host would put a tensor into this storage, which must be no piece."""
        shape, pads, first, room = list[int](), list[tuple[int, int]](), 1, 1
        for each in self.digits:
            room *= each.extent
            if each.is_padded or each is self.digits[-1]:
                shape.insert(0, each.end // first)
                pads.insert(0, (0, room - shape[0]))
                first, room = each.end, 1
        digits = self.digits[::-1]
        split = tuple(each.extent for each in digits)
        permutation = sorted(range(len(digits)), key=lambda number: -digits[number].stride)
        return Relaying(tuple(shape), tuple(pads), fill, (), split, split, tuple(permutation))


def _cut_at(digits: list[Digit], step: int) -> list[Digit]:
    """The same digits, of which one starts at a step if that divides the one that it lies in."""
    for number, (low, end, extent, stride) in enumerate(digits):
        count = step // low
        if low < step < end and not (step % low or end % step or extent % count):
            halves = Digit(low, step, count, stride), Digit(
                step, end, extent // count, stride * count
            )
            return [*digits[:number], *halves, *digits[number + 1 :]]
    return digits
