"""A program's encoded instructions with the image of its constants, and a host that runs them."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from functools import cache, lru_cache, reduce
from itertools import count
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import nodegen_runtime as rt
from nodegen_runtime.execution.hooks import following_calls
from nodegen_runtime.tensor import Array
from nodegen_toolkit.files.destinations import RecordedFolder
from nodegen_toolkit.targets.addresses import Addresses, Code, addresses_of
from nodegen_toolkit.targets.encodings import HOST
from nodegen_toolkit.targets.exchanges import Exchange, exchanges_of, place_of
from nodegen_toolkit.targets.instruction_set import InstructionSet
from nodegen_toolkit.targets.layer_reports import short_name
from nodegen_toolkit.targets.simulation.simulator import Simulator
from nodegen_toolkit.targets.vectors import replacing_segments, segment_folder

BINARY_FILES = ("code.bin", "code.txt", "host.bin", "layout.json")
BINARY_OWNER = "binary"
_LAYOUT_FORMAT = "nodegen binary"
_LAYOUT_VERSION = 1
_MOST_SIZES = 4
"""The code for so many other sizes is kept."""


class _Assembled(NamedTuple):
    """One function of a program, with the code of each of its segments."""

    layout: Addresses
    codes: Sequence[Code]
    exchanges: Sequence[Exchange]

    @staticmethod
    def of(layout: Addresses) -> "_Assembled":
        codes = [layout.encoded(segment) for segment in layout.segments]
        return _Assembled(layout, codes, exchanges_of(layout))


class Binary:
    """A program's device instructions as bytes, with the constants that they read.

    `assemble` makes one. `run` simulates it, and `save` writes it to a folder. If sizes vary,
    it holds the code for those that the program ran with last, and `run` assembles any others.
    """

    def __init__(self, program: rt.Program) -> None:
        self._program = program
        layouts = addresses_of(program)
        self.isa = layouts[0].isa
        """The instruction set that the code is in."""
        self._functions = [_Assembled.of(each) for each in layouts]
        self.segments = [code.bytes for each in self._functions for code in each.codes]
        """The code of each run of instructions between two pieces of the host's work. Those of the
        functions that loops and branches call come last, each once."""
        self._weights = {e.placeholder: e for e in layouts[0].weights if e.payload is None}
        self.addresses: dict[str, int] = {
            n: layouts[0].weights[e] for n, e in self._weights.items()
        }
        """Where in the host's memory each placeholder that the device uses lies, by name."""
        self.image = reduce(lambda image, layout: layout.image(image), layouts, b"")
        """The host's memory before a run: the constants in their places, and zeros elsewhere."""
        self._for_other_sizes = lru_cache(_MOST_SIZES)(
            lambda ir: _Assembled.of(Addresses(ir, isa=layouts[0].isa))
        )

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
        steps: bool = False,
        progress: Callable[[int], object] | None = None,
    ) -> dict[str, Array]:
        """Run each segment on a simulator and the rest on the host, and return the outputs.

        `feeds` and `bindings` are those of `Program.run`. `vectors` is a folder that gets test
        vectors, in `segment_0`, `segment_1` and so on. They replace those of an earlier run once
        this one has ended well. With `steps`, they also hold what each instruction changes.
        `progress` is called after each segment with its length in bytes.

        `device` takes the simulator's place. It is called as `device(code, host)` for each segment,
        and changes `host`, a uint8 array of the host's memory, in place.
        """
        if device is not None and (vectors is not None or steps):
            raise rt.RunError("test vectors come from the simulator, so give `device` or `vectors`")
        backend = getattr(self._program.executor, "backend_name", None)

        def runner_on(image: bytes) -> _Runner:
            if device is not None:
                return _Runner(np.frombuffer(bytearray(image), np.uint8), None)
            simulator = Simulator(self.isa, {HOST: image}, backend)
            return _Runner(simulator.memories[HOST], simulator)

        own = {each.layout.ir: each for each in self._functions}
        shared, launches = cache(lambda: runner_on(self.image)), count()

        @cache
        def function_of(ir: rt.IRFunction) -> tuple[_Assembled, _Runner]:
            if ir in own:
                return own[ir], shared()
            other = self._for_other_sizes(ir)
            return other, runner_on(other.layout.image())

        with nullcontext() if vectors is None else replacing_segments(Path(vectors)) as staged:

            def run_segment(code: Code, runner: _Runner) -> None:
                folder = None if staged is None else segment_folder(staged, next(launches))
                if runner.simulator is not None:
                    runner.simulator.run_placed(code.bytes, code.placed, folder, steps=steps)
                elif device is not None:
                    device(code.bytes, runner.host)
                if progress is not None:
                    progress(len(code.bytes))

            driver = _Driver(self.isa, function_of, run_segment)
            with following_calls(driver):
                return self._program.run(feeds, bindings, hook=driver)

    def listing(self) -> str:
        """The code as `InstructionSet.disassemble` lists it, with a comment for each layer."""
        lines, first = self.isa.disassemble(self.code).splitlines(keepends=True), 0
        for code in (code for each in self._functions for code in each.codes):
            names = [short_name(each.report.names) for each in code.purposes]
            layers = np.unique(names, return_inverse=True)[1][code.owners] if names else ()
            for number in np.flatnonzero(np.diff(layers, prepend=-1)).tolist():
                lines[first + number] = f"# {names[code.owners[number]]}\n{lines[first + number]}"
            first += len(code.owners)
        return "".join(lines)

    def save(self, folder: str | PathLike[str]) -> None:
        """Write `code.bin`, its listing `code.txt`, the image `host.bin`, and `layout.json`.

        The layout has each segment's length, inputs and outputs, the place of each placeholder, and
        the SHA-256 of the code and of the image. The host's own work is not saved. It raises
        `FileExistsError` if it would replace anything but an earlier binary, as that was written.
        """
        code = self.code
        interface = {*self._program.inputs, *self._program.outputs}
        layout = {
            "format": _LAYOUT_FORMAT,
            "version": _LAYOUT_VERSION,
            "instruction_set": self.isa.opset.name,
            "segment_bytes": [len(segment) for segment in self.segments],
            "segments": [
                exchange.described(each.layout)
                for each in self._functions
                for exchange in each.exchanges
            ],
            "placeholders": {
                name: place_of(weight, self._functions[0].layout)
                for name, weight in self._weights.items()
                if name in interface
            },
            "sha256": {
                "code.bin": hashlib.sha256(code).hexdigest(),
                "host.bin": hashlib.sha256(self.image).hexdigest(),
            },
        }
        listing, described = self.listing(), json.dumps(layout, indent=2)
        contents = [code], [listing.encode()], [self.image], [described.encode()]
        files = dict(zip(BINARY_FILES, contents, strict=True))
        RecordedFolder(Path(folder), BINARY_OWNER).write(files)


def assemble(program: rt.Program) -> Binary:
    """Encode the instructions that `program` runs on its device, and return the `Binary`.

    An instruction that has no encoding, or does not fit its fields, raises `EncodingError`.
    """
    return Binary(program)


class _Runner(NamedTuple):
    """An image of the `host`'s memory, with the simulator that it belongs to, if any."""

    host: Array
    simulator: Simulator | None


class _Driver(rt.Hook):
    """Runs a segment on the simulator when the program reaches its first instruction.

    The buffers that the two sides share are copied into the simulator's image of the host's memory
    before that, and back afterwards. The program then skips the segment's instructions.
    """

    def __init__(
        self,
        isa: InstructionSet,
        function_of: Callable[[Any], tuple[_Assembled, _Runner]],
        run_segment: Callable[[Code, _Runner], None],
    ) -> None:
        self._isa, self._function_of, self._run_segment = isa, function_of, run_segment

    def before(self, inst: rt.Instruction, memory: Mapping[rt.Buffer, Array]) -> bool:
        if not self._isa.runs(inst):
            return False
        (layout, codes, exchanges), runner = self._function_of(inst.parent)
        if inst in layout.firsts:
            inputs, outputs = exchanges[layout.firsts[inst]]
            for root in inputs:
                layout.in_image(root, runner.host)[...] = memory[root]
            self._run_segment(codes[layout.firsts[inst]], runner)
            for root in outputs:
                memory[root][...] = layout.in_image(root, runner.host)
        return True
