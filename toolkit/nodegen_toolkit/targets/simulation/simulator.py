"""Runs a segment of encoded instructions on images of the memories."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from os import PathLike
from pathlib import Path

import numpy as np

import nodegen_runtime as rt
from nodegen_runtime.errors import choices
from nodegen_runtime.tensor import Array
from nodegen_toolkit.c_backend.toolchain import has_compiler
from nodegen_toolkit.targets.encodings import HOST, Placed
from nodegen_toolkit.targets.instruction_set import InstructionSet
from nodegen_toolkit.targets.simulation import operands
from nodegen_toolkit.targets.simulation.c_engine import CEngine
from nodegen_toolkit.targets.simulation.numpy_engine import NumpyEngine
from nodegen_toolkit.targets.simulation.ordering import Ordering
from nodegen_toolkit.targets.simulation.rows import timeline_rows
from nodegen_toolkit.targets.simulation.schedule import start_cycles, start_cycles_on_buses
from nodegen_toolkit.targets.simulation.segment import Segment
from nodegen_toolkit.targets.simulation.shadows import Shadows, zeros
from nodegen_toolkit.targets.simulation.timeline import Timeline
from nodegen_toolkit.targets.vectors import Steps, write_vectors

_ENGINES: Mapping[str, type[CEngine | NumpyEngine]] = {"c": CEngine, "numpy": NumpyEngine}


class Simulator:
    """Decodes code in the instruction set `isa`, and runs it on the memories' bytes.

    `images` has the first bytes of any memory by its name. The host's memory is named `host`, and
    is as long as its image. In a pack with `device`, other bytes hold nothing until a segment
    writes them. In any other pack they start as zeros.

    What an instruction `does` runs in C if there is a compiler, and else in NumPy, unless `engine`
    is "c" or "numpy". One with a kernel runs the kernel that the specs give it for the backend
    named `backend`, or else its own.
    """

    def __init__(
        self,
        isa: InstructionSet,
        images: Mapping[str, bytes],
        backend: str | None = None,
        *,
        engine: str | None = None,
    ) -> None:
        if engine not in (None, *_ENGINES):
            raise rt.RunError(f"no engine is named {engine!r}; {choices(str(engine), _ENGINES)}")
        self._isa = isa
        given = {name: np.frombuffer(image, np.uint8) for name, image in images.items()}
        self.memories = _loaded_memories(isa, given)
        """The bytes of each memory by its name, as arrays that you may read and write."""
        self.engine = engine or ("c" if isa.meanings and has_compiler() else "numpy")
        """What runs the formulas of `does`: "c" or "numpy"."""
        self._supplied = {name: len(given.get(name, ())) for name in isa.memories if isa.device}
        holder = rt.IRFunction("kernels")
        holder.attach(isa.opset)
        self._kernels = {
            cls: rt.backend_kernels(holder, owner).get(cls)
            for cls in isa.encodings
            if (owner := backend or cls.only_backend) and not isa.has_meaning(cls)
        }

    def run(
        self, code: bytes, vectors: str | PathLike[str] | None = None, *, steps: bool = False
    ) -> Timeline:
        """Run the instructions in `code` as one segment, and return their `Timeline`.

        The code may have up to 256 MiB. Whatever is wrong with it raises `StreamError`, and all
        that needs no data is checked before anything runs. `vectors` is a folder that gets test
        vectors for Verilog's `$readmemh`, which with `steps` hold what each instruction changes.
        """
        return self.run_placed(code, (), vectors, steps=steps)

    def run_placed(
        self,
        code: bytes,
        placed: Sequence[Placed],
        vectors: str | PathLike[str] | None = None,
        *,
        steps: bool = False,
        needs_data: bool = True,
    ) -> Timeline:
        """Like `run`, for code that was encoded from some instructions of a program.

        One that writes to the host's memory beside the buffers that it was given is at fault too.
        Without `needs_data`, the memories may be left with wrong results.
        """
        if steps and vectors is None:
            raise rt.RunError("`steps` are a part of test vectors, so give `vectors` too")
        sizes = {name: len(memory) for name, memory in self.memories.items()}
        with np.errstate(all="ignore"):
            segment = Segment(self._isa, code, self.memories, needs_data)
            queues, with_operands = segment.queues, list(segment.placed.values())
            ordering = Ordering(self._isa, segment.stream, queues)
            shadows = Shadows(self._isa, queues, with_operands, sizes, self._supplied)
            before = {name: each.copy() for name, each in self.memories.items() if vectors}
            recorded = Steps(segment, shadows) if steps else None
            try:
                self._execute(segment, ordering.order, shadows, recorded)
            finally:
                # A race comes first, since it may be why something else has gone wrong.
                ordering.check_races(shadows.needs, shadows.need_memories, shadows.names)
        if placed and segment.meanings:
            operands.require_within_buffers(segment.stream, shadows, placed)
        if vectors is not None:
            write_vectors(Path(vectors), segment, shadows, before, recorded)
        waits = np.maximum(ordering.waits, shadows.needs)
        buses = [self._isa.bus_number(cls) for cls in self._isa.encodings]
        if buses.count(None) < len(buses):
            own = np.array([-1 if each is None else each for each in buses])[segment.stream.kinds]
            starts = start_cycles_on_buses(queues, waits, segment.durations, own)
        else:
            starts = start_cycles(queues, ordering.order, waits, segment.durations)
        rows = timeline_rows(queues, starts, segment.durations, segment.stream.kinds)
        rows["energy"] = segment.energies[rows["number"]]
        return Timeline([unit.name for unit in self._isa.units], rows, segment.instruction)

    def bind_alone(self, word: bytes) -> Callable[[], None]:
        """A call that runs the kernel of one encoded instruction, with no segment around it."""
        return partial(self._run_kernel, Segment(self._isa, word, self.memories), 0)

    def _execute(
        self, segment: Segment, order: Array, shadows: Shadows, steps: Steps | None
    ) -> None:
        """Run each instruction with a kernel, and give the engine the runs between them."""
        engine = _ENGINES[self.engine](segment, shadows) if segment.meanings else None
        has_kernel = np.array([not self._isa.has_meaning(cls) for cls in self._isa.encodings], bool)
        is_alone = has_kernel[segment.stream.kinds[order]] | (steps is not None)
        firsts = np.flatnonzero(is_alone | np.append(True, is_alone[:-1]))
        for numbers in np.split(order, firsts)[1:]:
            if engine is None or has_kernel[segment.stream.kinds[numbers[0]]]:
                self._run_kernel(segment, int(numbers[0]), shadows)
            else:
                engine.run(numbers)
            if steps is not None:
                steps.add(int(numbers[0]))

    def _run_kernel(self, segment: Segment, number: int, shadows: Shadows | None = None) -> None:
        placed = segment.placed[number]
        try:
            if shadows is not None:
                operands.note_operands(shadows, number, placed)
            operands.run_kernel(placed, self._kernels.get(type(placed.inst)), self.memories)
        except rt.RunError as error:
            raise segment.stream.error(number, error) from error.__cause__


def _loaded_memories(isa: InstructionSet, images: Mapping[str, Array]) -> dict[str, Array]:
    sizes = {HOST: len(images.get(HOST, ()))}
    sizes |= {name: memory.nbytes for name, memory in isa.memories.items()}
    memories = {name: zeros(size, np.uint8, name) for name, size in sizes.items()}
    for name, image in images.items():
        if name not in sizes:
            raise rt.RunError(f"no memory is named {name!r}; {choices(name, sizes)}")
        if len(image) > sizes[name]:
            problem = f"has {len(image)} bytes, but the memory has {sizes[name]}"
            raise rt.RunError(f"the image of {name!r} {problem}")
        memories[name][: len(image)] = image
    return memories
