"""Test vectors for a hardware test bench, in the form that Verilog's `$readmemh` reads."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from nodegen_runtime.tensor import Array
from nodegen_toolkit.files.destinations import RecordedFolder, content_of
from nodegen_toolkit.targets.encodings import HOST
from nodegen_toolkit.targets.instruction_set import InstructionSet
from nodegen_toolkit.targets.simulation.segment import Segment
from nodegen_toolkit.targets.simulation.shadows import Shadows
from nodegen_toolkit.targets.stream import Decoded, Stream

_BYTES_PER_LINE = 32
_OWNER = "vectors"


def places_of(isa: InstructionSet) -> list[str]:
    """The host's memory, the other memories and the registers, in the order of their numbers."""
    return [HOST, *isa.memories, *(isa.device.registers if isa.device else ())]


class Steps:
    """Records what each instruction of a segment changes, as the `lines` of `steps.hex`."""

    def __init__(self, segment: Segment, shadows: Shadows) -> None:
        self._segment, self._shadows = segment, shadows
        self._places = {name: number for number, name in enumerate(places_of(segment.isa))}
        self._settings = segment.inputs.settings()
        self._writes = shadows.writes = []
        names = ", ".join(f"{number} is {name}" for name, number in self._places.items())
        self.lines = [f"// instruction_place_count_index_data, where the place {names}\n"]

    def add(self, number: int) -> None:
        """Call after each instruction has run."""
        for name in self._shadows.names:
            shadow, memory = self._shadows.memories[name], self._segment.memories[name]
            written = [cells for own, cells in self._writes if own == name]
            for start, end in shadow.spans_of(written):
                for first in range(start, end, _BYTES_PER_LINE):
                    data = memory[first : min(first + _BYTES_PER_LINE, end)]
                    self._add_line(number, name, first, data.tobytes())
        self._writes.clear()
        for (name, cell), value in self._settings.get(number, {}).items():
            dtype = "<f8" if isinstance(value, float) else "<i8"
            self._add_line(number, name, cell, np.array(value, dtype).tobytes())

    def _add_line(self, number: int, place: str, index: int, data: bytes) -> None:
        digits = data[::-1].hex().zfill(2 * _BYTES_PER_LINE)
        head = f"{number:08x}_{self._places[place]:04x}_{len(data):04x}_{index:016x}"
        self.lines.append(f"{head}_{digits}\n")


def write_vectors(
    folder: Path,
    segment: Segment,
    shadows: Shadows,
    before: Mapping[str, Array],
    steps: Steps | None,
) -> None:
    """Write a segment's code, the bytes that it has read, and those that it has written."""
    stream, after = segment.stream, segment.memories
    files = {"code.hex": "".join(_instruction_line(stream, each) for each in stream)}
    if steps is not None:
        files["steps.hex"] = "".join(steps.lines)
    for name, shadow in shadows.memories.items():
        files[f"{name}.before.hex"] = _as_hex(before[name], shadow.touched(writes=False))
        files[f"{name}.after.hex"] = _as_hex(after[name], shadow.touched(writes=True))
    RecordedFolder(folder, _OWNER).write({name: [text.encode()] for name, text in files.items()})


def segment_folder(folder: Path, number: int) -> Path:
    return folder / f"segment_{number}"


@contextmanager
def replacing_segments(folder: Path) -> Iterator[Path]:
    """An empty folder, whose segments take the place of those in `folder` if the block ends well.

    A test bench would run the segments that a longer program has left behind, so their vectors are
    removed. All other files stay.
    """
    recorded = RecordedFolder(folder, _OWNER)
    recorded.check()
    with TemporaryDirectory() as name:
        staged = Path(name)
        yield staged
        paths = staged.glob("segment_*/*.hex")
        recorded.write({path.relative_to(staged).as_posix(): content_of(path) for path in paths})


def _instruction_line(stream: Stream, decoded: Decoded) -> str:
    """The instruction as one number, its highest bit first."""
    raw = stream.word(decoded.number)
    return f"{raw[::-1].hex()} // {' '.join(str(decoded).split())}\n"


def _as_hex(memory: Array, spans: Iterable[tuple[int, int]]) -> str:
    lines = []
    for start, end in spans:
        lines.append(f"@{start:x}\n")
        raw = memory[start:end].tobytes()
        for first in range(0, len(raw), _BYTES_PER_LINE):
            lines.append(raw[first : first + _BYTES_PER_LINE].hex(" ") + "\n")
    return "".join(lines)
