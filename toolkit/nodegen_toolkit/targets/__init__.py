"""Makes a compiler, an encoder and a simulator from the specs of an accelerator.

Extend `Accelerator` to compile for a device. Then `assemble` encodes a program, and `timeline`
counts its cycles. A generated `isa` module builds the `InstructionSet` for you.
"""

from nodegen_toolkit.targets.accelerator import Accelerator
from nodegen_toolkit.targets.binary import Binary, assemble
from nodegen_toolkit.targets.bit_fields import BitField, Format
from nodegen_toolkit.targets.c_model import write_model
from nodegen_toolkit.targets.costs import Costs
from nodegen_toolkit.targets.cycles import timeline
from nodegen_toolkit.targets.encodings import Encoding, HostAddress, OperandFields, Placed
from nodegen_toolkit.targets.energies import Energies
from nodegen_toolkit.targets.errors import EncodingError, StreamError
from nodegen_toolkit.targets.instruction_set import Device, InstructionSet, Timing, Unit
from nodegen_toolkit.targets.layer_reports import LayerReport
from nodegen_toolkit.targets.partitioning import Partition, partition
from nodegen_toolkit.targets.pins import Pin
from nodegen_toolkit.targets.simulation.simulator import Simulator
from nodegen_toolkit.targets.simulation.timeline import Timeline
from nodegen_toolkit.targets.staging import Slots, prefetched, strided_bytes, strided_part
from nodegen_toolkit.targets.stream import Decoded
from nodegen_toolkit.targets.tiling import Region, Tile, convolution_tiles, product_tiles
from nodegen_toolkit.targets.tracing import Register

__all__ = [
    "Accelerator",
    "Binary",
    "BitField",
    "Costs",
    "Decoded",
    "Device",
    "Encoding",
    "EncodingError",
    "Energies",
    "Format",
    "HostAddress",
    "InstructionSet",
    "LayerReport",
    "OperandFields",
    "Partition",
    "Pin",
    "Placed",
    "Region",
    "Register",
    "Simulator",
    "Slots",
    "StreamError",
    "Tile",
    "Timeline",
    "Timing",
    "Unit",
    "assemble",
    "convolution_tiles",
    "partition",
    "prefetched",
    "product_tiles",
    "strided_bytes",
    "strided_part",
    "timeline",
    "write_model",
]
