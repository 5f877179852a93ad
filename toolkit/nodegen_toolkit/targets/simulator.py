"""Runs a stream of encoded instructions on images of the memories."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path

import numpy as np

import nodegen_runtime as rt
from nodegen_runtime.errors import FORMULA_ERRORS, choices
from nodegen_runtime.opsets.kernels import bind_kernel
from nodegen_runtime.tensor import Array
from nodegen_toolkit.targets.cycles import Timeline, cycles_of, schedule
from nodegen_toolkit.targets.encodings import HOST, Placed
from nodegen_toolkit.targets.errors import StreamError
from nodegen_toolkit.targets.instruction_set import Decoded, InstructionSet
from nodegen_toolkit.targets.vectors import VectorRecorder

_MOST_CODE_BYTES = 1 << 24


class Simulator:
    """Decodes code in the instruction set `isa`, and runs its kernels on the memories' bytes.

    `images` has the first bytes of any memory by its name, and the other bytes start as zeros. The
    host's memory is named `host`, and is as long as its image. An instruction runs the kernel that
    the specs give it for the backend named `backend`, or else its own.
    """

    def __init__(
        self, isa: InstructionSet, images: Mapping[str, bytes], backend: str | None = None
    ) -> None:
        self._isa = isa
        self.memories = _loaded_memories(isa, images)
        """The bytes of each memory by its name, as arrays that you may read and write."""
        holder = rt.IRFunction("kernels")
        holder.attach(isa.opset)
        self._kernels = {
            cls: rt.backend_kernels(holder, owner).get(cls)
            for cls in isa.encodings
            if (owner := backend or cls.only_backend)
        }

    def run(self, code: bytes, vectors: str | PathLike[str] | None = None) -> Timeline:
        """Run the instructions in `code`, and return their `Timeline`.

        All of the code is checked before any of it runs, and it may have up to 16 MiB. Code that
        is not valid, or a kernel that fails, raises `StreamError`. `vectors` is a folder that gets
        test vectors for Verilog's `$readmemh`.
        """
        if len(code) > _MOST_CODE_BYTES:
            limit = f"the limit is {_MOST_CODE_BYTES >> 20} MiB"
            raise StreamError(f"the code has {len(code):,} bytes, but {limit}")
        stream = list(self._isa.decode(code))
        segment = [self._checked(decoded) for decoded in stream]
        recorder = None if vectors is None else VectorRecorder(segment, self.memories)
        with np.errstate(all="ignore"):
            for decoded, placed in zip(stream, segment, strict=True):
                try:
                    self._execute(placed)
                except Exception as error:
                    raise decoded.error(_kernel_failure(placed.inst, error)) from error
        if recorder is not None and vectors is not None:
            recorder.write(Path(vectors), code, stream)
        return Timeline(self._isa.units, schedule(self._isa, segment))

    def _checked(self, decoded: Decoded) -> Placed:
        try:
            placed = decoded.encoding.build(decoded.fields)
            placed.inst.check()
            placed.inst.check_for_backend()
            if timing := self._isa.timings.get(type(placed.inst)):
                cycles_of(placed.inst, timing)
        except (*FORMULA_ERRORS, rt.RunError) as error:
            raise decoded.error(error) from None
        for name, (memory, start, end) in zip(
            placed.inst.operand_names, placed.spans(), strict=True
        ):
            size = len(self.memories[memory])
            if start < 0 or end > size:
                where = f"takes the bytes {start} to {end} of {memory}, which has {size}"
                raise decoded.error(f"the operand {name!r} {where}")
        if clash := _overlap(placed):
            raise decoded.error(f"the operand {clash[0]!r} overwrites {clash[1]!r}")
        return placed

    def _execute(self, placed: Placed) -> None:
        inst = placed.inst
        if inst.is_no_op:
            return
        arrays = [
            np.ndarray(buffer.shape, buffer.dtype, self.memories[memory], start)
            for buffer, (memory, start, _) in zip(inst.operands, placed.spans(), strict=True)
        ]
        kernel = self._kernels.get(type(inst))
        step = inst.bind(arrays) if kernel is None else bind_kernel(inst, kernel, arrays)
        step()


def _loaded_memories(isa: InstructionSet, images: Mapping[str, bytes]) -> dict[str, Array]:
    given = {name: np.frombuffer(image, np.uint8) for name, image in images.items()}
    sizes = {HOST: len(given.get(HOST, ()))}
    sizes |= {name: memory.nbytes for name, memory in isa.memories.items()}
    memories: dict[str, Array] = {}
    for name, size in sizes.items():
        try:
            memories[name] = np.zeros(size, np.uint8)
        except MemoryError:
            problem = f"this machine cannot hold the {size:,} bytes of the memory {name!r}"
            raise rt.RunError(problem) from None
    for name, image in given.items():
        if name not in sizes:
            raise rt.RunError(f"no memory is named {name!r}; {choices(name, sizes)}")
        if len(image) > sizes[name]:
            problem = f"has {len(image)} bytes, but the memory has {sizes[name]}"
            raise rt.RunError(f"the image of {name!r} {problem}")
        memories[name][: len(image)] = image
    return memories


def _kernel_failure(inst: rt.Instruction, error: Exception) -> str:
    """Lists the operands, since their shapes may not be those that the kernel gets from the IR."""
    operands = ", ".join(f"{buffer.name}: {buffer.type}" for buffer in inst.operands)
    return f"{type(error).__name__}: {error}\n  the encoding gives its kernel {operands}"


def _overlap(placed: Placed) -> tuple[str, str] | None:
    """A written operand and another that shares its bytes, unless `in_place` allows that."""
    inst, spans = placed.inst, list(placed.spans())
    for written, (memory, start, end) in enumerate(spans):
        if not inst.operand_specs[written].writes:
            continue
        for other, span in enumerate(spans):
            is_reused = span == spans[written] and inst.is_in_place(written, other)
            do_overlap = span[0] == memory and max(start, span[1]) < min(end, span[2])
            if other != written and do_overlap and not is_reused:
                return inst.operand_names[written], inst.operand_names[other]
    return None
