"""Test vectors for a hardware test bench, in the form that Verilog's `$readmemh` reads."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from nodegen_runtime.tensor import Array
from nodegen_toolkit.files.destinations import RecordedFolder, content_of
from nodegen_toolkit.targets.simulation.shadows import Shadows
from nodegen_toolkit.targets.stream import Decoded, Stream

_BYTES_PER_LINE = 32
_OWNER = "vectors"


def write_vectors(
    folder: Path,
    stream: Stream,
    shadows: Shadows,
    before: Mapping[str, Array],
    after: Mapping[str, Array],
) -> None:
    """Write a segment's code, the bytes that it has read, and those that it has written."""
    files = {"code.hex": "".join(_instruction_line(stream, each) for each in stream)}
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
