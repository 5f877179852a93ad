"""Makes a compiler, an encoder and a simulator from the specs of an accelerator.

Extend `Accelerator` to compile for a device. Then `assemble` encodes a program, and `timeline`
counts its cycles. `BitField`, `Format`, `OperandFields`, `Encoding` and `Timing` are the parts of
an `InstructionSet`, which a generated `isa` module builds for you.
"""

from nodegen_toolkit.targets.accelerator import Accelerator
from nodegen_toolkit.targets.binary import Binary, assemble
from nodegen_toolkit.targets.bit_fields import BitField, Format
from nodegen_toolkit.targets.cycles import Timeline, timeline
from nodegen_toolkit.targets.encodings import Encoding, OperandFields, Placed
from nodegen_toolkit.targets.errors import EncodingError, StreamError
from nodegen_toolkit.targets.instruction_set import Decoded, InstructionSet, Timing
from nodegen_toolkit.targets.partitioning import Partition, partition
from nodegen_toolkit.targets.simulator import Simulator
from nodegen_toolkit.targets.staging import Slots, prefetched, strided_bytes, strided_part
from nodegen_toolkit.targets.tiling import Region, Tile, convolution_tiles, product_tiles

__all__ = [
    "Accelerator",
    "Binary",
    "BitField",
    "Decoded",
    "Encoding",
    "EncodingError",
    "Format",
    "InstructionSet",
    "OperandFields",
    "Partition",
    "Placed",
    "Region",
    "Simulator",
    "Slots",
    "StreamError",
    "Tile",
    "Timeline",
    "Timing",
    "assemble",
    "convolution_tiles",
    "partition",
    "prefetched",
    "product_tiles",
    "strided_bytes",
    "strided_part",
    "timeline",
]
