"""A bundle's weights: a header, and then each constant as its kernels read it."""

import ctypes
import hashlib
from collections.abc import Iterator
from functools import cache

import numpy as np

from nodegen_runtime import Buffer, Instruction, WeightVar
from nodegen_runtime.tensor import Array
from nodegen_toolkit.c_backend import units
from nodegen_toolkit.c_backend.cores import usable_cores
from nodegen_toolkit.c_backend.loading import load
from nodegen_toolkit.c_backend.packing import bytes_of, pack
from nodegen_toolkit.c_backend.planners.plans import Target, Weights, in_lines
from nodegen_toolkit.c_backend.toolchain import MOST_THREADS, default_compiler, find_toolchain

MAGIC = b"nodegen weights\n"
HEADER_BYTES = 64
"""The magic, a digest of all that follows the header, and zeros."""
_BYTES_IN_A_LINE = 24
_LINES_AT_ONCE = 1 << 16


class WeightsFile:
    """Collects the weights. Equal constants lie in it once, and each starts on a cache line."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._pieces: list[Array] = []
        self._offsets: dict[bytes, int] = {}
        self._roots: dict[Buffer, int] = {}
        self._digest = hashlib.sha256()
        self.nbytes = HEADER_BYTES

    def constant(self, root: WeightVar) -> int:
        """The offset of a constant, which is added if it is new."""
        if root not in self._roots:
            given = bytes_of(root)
            piece = np.zeros(in_lines(given.size), np.uint8)
            piece[: given.size] = given != 0 if root.dtype == np.bool_ else given
            self._roots[root] = self._add(piece)
        return self._roots[root]

    def packed(self, inst: Instruction, weights: Weights) -> int:
        """The offset of an instruction's packed weights."""
        library, factors = _packer(weights.factors, self._target.lanes, default_compiler())
        address = ctypes.addressof(ctypes.c_char.in_dll(factors, f"exported_{weights.factors}"))
        sources = [bytes_of(inst.operands[index]) for index in weights.operands]
        piece = np.zeros(in_lines(weights.nbytes), np.uint8)
        pack(library, address, weights, sources, piece, min(usable_cores(), MOST_THREADS))
        return self._add(piece)

    def raw(self, content: bytes) -> int:
        """The offset of some bytes, which are added if they are new."""
        return self._add(np.frombuffer(content.ljust(in_lines(len(content)), b"\0"), np.uint8))

    def _add(self, piece: Array) -> int:
        key = hashlib.sha256(piece.data).digest()
        if key not in self._offsets:
            self._offsets[key] = self.nbytes
            self._pieces.append(piece)
            self._digest.update(key)
            self.nbytes += piece.size
        return self._offsets[key]

    @property
    def header(self) -> bytes:
        return (MAGIC + self._digest.digest()).ljust(HEADER_BYTES, b"\0")

    @property
    def checksums(self) -> tuple[int, int]:
        """Fletcher's: the sums of the 64-bit words after the header, and of their running sums."""
        running = total = 0
        for piece in self._pieces:
            words = piece.view("<u8")
            total += running * words.size + int(words.cumsum(dtype=np.uint64).sum())
            running += int(words.sum())
        return running % (1 << 64), total % (1 << 64)

    def content(self) -> Iterator[bytes]:
        yield self.header
        yield from (piece.tobytes() for piece in self._pieces)


@cache
def _packer(factors: str, lanes: int, compiler: str) -> list[ctypes.CDLL]:
    """The kernels that pack weights, built for this machine.

    Their vectors may be shorter than the target's `lanes`, since that gives the same bytes.
    """
    toolchain = find_toolchain(compiler)
    own = toolchain.target(1)
    target = own if own.lanes <= lanes else own._replace(lanes=lanes, has_matrix_unit=False)
    return load(toolchain, units.library_units(target), units.factor_units(factors, target))


def string_literals(content: bytes) -> Iterator[bytes]:
    """Lines of C that join into one string. Compilers read that much faster than numbers."""
    escapes = np.array([b"\\%03o" % byte for byte in range(256)])
    width, step = 4 * _BYTES_IN_A_LINE, _BYTES_IN_A_LINE * _LINES_AT_ONCE
    for start in range(0, len(content), step):
        text = escapes[np.frombuffer(content[start : start + step], np.uint8)].tobytes()
        yield b"".join(b'  "%s"\n' % text[at : at + width] for at in range(0, len(text), width))
