"""A program's encoded instructions with the image of its constants, and a host that runs them."""

import hashlib
import json
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

import nodegen_runtime as rt
from nodegen_runtime.tensor import Array
from nodegen_toolkit.files.destinations import RecordedFolder
from nodegen_toolkit.targets.addresses import Addresses, addresses_of
from nodegen_toolkit.targets.encodings import HOST, Placed
from nodegen_toolkit.targets.simulation.simulator import Simulator
from nodegen_toolkit.targets.vectors import replacing_segments, segment_folder

BINARY_FILES = ("code.bin", "code.txt", "host.bin", "layout.json")
BINARY_OWNER = "binary"
_LAYOUT_FORMAT = "nodegen binary"
_LAYOUT_VERSION = 1


class Binary:
    """A program's device instructions as bytes, with the constants that they read.

    `assemble` makes one. `run` simulates it, and `save` writes it to a folder.
    """

    def __init__(self, program: rt.Program) -> None:
        self._program = program
        self._layout = layout = addresses_of(program)
        self.isa = layout.isa
        """The instruction set that the code is in."""
        self._codes = [layout.encoded(segment) for segment in layout.segments]
        self.segments = [each.bytes for each in self._codes]
        """The code of each run of instructions between two pieces of the host's work."""
        self.addresses: dict[str, int] = {}
        """Where in the host's memory each placeholder that the device uses lies, by name."""
        image = bytearray(layout.host_bytes)
        for weight, address in layout.weights.items():
            if weight.payload is None:
                self.addresses[weight.placeholder] = address
            else:
                image[address : address + weight.nbytes] = weight.payload.tobytes()
        self.image = bytes(image)
        """The host's memory before a run: the constants in their places, and zeros elsewhere."""

    @property
    def code(self) -> bytes:
        """The bytes of all segments, one after another."""
        return b"".join(self.segments)

    def run(
        self,
        feeds: Mapping[str, Any] | None = None,
        bindings: rt.Bindings | None = None,
        *,
        device: Callable[[bytes, Array], object] | None = None,
        vectors: str | PathLike[str] | None = None,
        progress: Callable[[int], object] | None = None,
    ) -> dict[str, Array]:
        """Run each segment on a simulator and the rest on the host, and return the outputs.

        `feeds` and `bindings` are those of `Program.run`. `vectors` is a folder that gets test
        vectors, in `segment_0`, `segment_1` and so on. They replace those of an earlier run once
        this one has ended well. `progress` is called after each segment with its length in bytes.

        `device` takes the simulator's place. It is called as `device(code, host)` for each segment,
        and changes `host`, a uint8 array of the host's memory, in place.
        """
        if device is not None and vectors is not None:
            raise rt.RunError("test vectors come from the simulator, so give `device` or `vectors`")
        backend = getattr(self._program.executor, "backend_name", None)
        simulator = None if device is not None else Simulator(self.isa, {HOST: self.image}, backend)
        host = simulator.memories[HOST] if simulator else np.frombuffer(bytearray(self.image), "u1")
        with nullcontext() if vectors is None else replacing_segments(Path(vectors)) as staged:

            def run_segment(number: int) -> None:
                folder = None if staged is None else segment_folder(staged, number)
                if simulator is not None:
                    simulator.run_placed(self.segments[number], self._codes[number].placed, folder)
                elif device is not None:
                    device(self.segments[number], host)
                if progress is not None:
                    progress(len(self.segments[number]))

            driver = _Driver(self._layout, host, run_segment)
            return self._program.run(feeds, bindings, hook=driver)

    def save(self, folder: str | PathLike[str]) -> None:
        """Write `code.bin`, its listing `code.txt`, the image `host.bin`, and `layout.json`.

        The layout has the length of each segment, the address and type of each placeholder, and
        the SHA-256 of the code and of the image. The host's own work is not saved. It raises
        `FileExistsError` if it would replace anything but an earlier binary, as that was written.
        """
        code = self.code
        types = {**self._program.inputs, **self._program.outputs}
        layout = {
            "format": _LAYOUT_FORMAT,
            "version": _LAYOUT_VERSION,
            "instruction_set": self.isa.opset.name,
            "segment_bytes": [len(segment) for segment in self.segments],
            "placeholders": {
                name: {"address": address, "dtype": type.dtype.name, "shape": type.shape}
                for name, address in self.addresses.items()
                if (type := types.get(name))
            },
            "sha256": {
                "code.bin": hashlib.sha256(code).hexdigest(),
                "host.bin": hashlib.sha256(self.image).hexdigest(),
            },
        }
        listing, described = self.isa.disassemble(code), json.dumps(layout, indent=2)
        contents = [code], [listing.encode()], [self.image], [described.encode()]
        files = dict(zip(BINARY_FILES, contents, strict=True))
        RecordedFolder(Path(folder), BINARY_OWNER).write(files)


def assemble(program: rt.Program) -> Binary:
    """Encode the instructions that `program` runs on its device, and return the `Binary`.

    The program's sizes must be fixed. An instruction that has no encoding, or does not fit its
    fields, raises `EncodingError`. Work for the device inside a branch or a loop raises
    `CompileError`.
    """
    return Binary(program)


class _Driver(rt.Hook):
    """Runs a segment on the simulator when the program reaches its first instruction.

    The buffers that the two sides share are copied into the simulator's image of the host's memory
    before that, and back afterwards. The program then skips the segment's instructions.
    """

    def __init__(self, layout: Addresses, image: Array, run_segment: Callable[[int], None]) -> None:
        self._layout, self._image, self._run_segment = layout, image, run_segment
        self._numbers = {segment[0].inst: number for number, segment in enumerate(layout.segments)}
        self._taken = {placed.inst for segment in layout.segments for placed in segment}

    def before(self, inst: rt.Instruction, memory: Mapping[rt.Buffer, Array]) -> bool:
        if inst in self._numbers:
            number = self._numbers[inst]
            shared = _shared_roots(self._layout.segments[number])
            for root in shared:
                self._layout.in_image(root, self._image)[...] = memory[root]
            self._run_segment(number)
            for root, is_written in shared.items():
                if is_written:
                    memory[root][...] = self._layout.in_image(root, self._image)
        return inst in self._taken


def _shared_roots(segment: list[Placed]) -> dict[rt.Buffer, bool]:
    """The host's activations and placeholders that a segment uses, and whether it writes each."""
    roots: dict[rt.Buffer, bool] = {}
    for inst, _ in segment:
        for operand, buffer in zip(inst.operand_specs, inst.operands, strict=True):
            root = rt.byte_range(buffer).root
            is_constant = isinstance(root, rt.WeightVar) and root.is_constant
            if root.memory is None and not is_constant:
                roots[root] = roots.get(root, False) or operand.writes
    return roots
