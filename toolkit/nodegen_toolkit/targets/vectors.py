"""Test vectors for a hardware test bench, in the form that Verilog's `$readmemh` reads."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from nodegen_runtime.tensor import Array
from nodegen_toolkit.files.destinations import RecordedFolder, content_of
from nodegen_toolkit.targets.encodings import Placed
from nodegen_toolkit.targets.instruction_set import Decoded

_BYTES_PER_LINE = 32
_OWNER = "vectors"
Spans = list[tuple[int, int]]


class VectorRecorder:
    """Made before a segment runs, it keeps the bytes that the segment is going to read."""

    def __init__(self, segment: Sequence[Placed], memories: Mapping[str, Array]) -> None:
        self._memories = memories
        read: dict[str, Spans] = {name: [] for name in memories}
        self._written: dict[str, Spans] = {name: [] for name in memories}
        for placed in segment:
            specs = placed.inst.operand_specs
            for operand, (memory, start, end) in zip(specs, placed.spans(), strict=True):
                if operand.reads:
                    read[memory].append((start, end))
                if operand.kind == "scratch":
                    # Hardware may leave anything there.
                    self._written[memory] = _without(self._written[memory], start, end)
                elif operand.writes:
                    self._written[memory].append((start, end))
        self._before = {name: _as_hex(memories[name], spans) for name, spans in read.items()}

    def write(self, folder: Path, code: bytes, stream: Sequence[Decoded]) -> None:
        """After the run, write the code, the bytes that it read, and those that it has written."""
        files = {"code.hex": "".join(_instruction_line(code, each) for each in stream)}
        for name, spans in self._written.items():
            files[f"{name}.before.hex"] = self._before[name]
            files[f"{name}.after.hex"] = _as_hex(self._memories[name], spans)
        RecordedFolder(folder, _OWNER).write(
            {name: [text.encode()] for name, text in files.items()}
        )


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


def _instruction_line(code: bytes, decoded: Decoded) -> str:
    """The instruction as one number, its highest bit first."""
    raw = code[decoded.offset : decoded.offset + decoded.encoding.format.nbytes]
    return f"{raw[::-1].hex()} // {' '.join(str(decoded).split())}\n"


def _as_hex(memory: Array, spans: Iterable[tuple[int, int]]) -> str:
    lines = []
    for start, end in _joined(spans):
        lines.append(f"@{start:x}\n")
        raw = memory[start:end].tobytes()
        for first in range(0, len(raw), _BYTES_PER_LINE):
            lines.append(raw[first : first + _BYTES_PER_LINE].hex(" ") + "\n")
    return "".join(lines)


def _without(spans: Spans, start: int, end: int) -> Spans:
    below = [(low, min(high, start)) for low, high in spans if low < start]
    above = [(max(low, end), high) for low, high in spans if high > end]
    return _joined([*below, *above])


def _joined(spans: Iterable[tuple[int, int]]) -> Spans:
    joined: Spans = []
    for start, end in sorted(spans):
        if joined and start <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(joined[-1][1], end)
        elif start < end:
            joined.append((start, end))
    return joined
