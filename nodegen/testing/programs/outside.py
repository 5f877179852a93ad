"""Runs segments on a simulator or a board that a command reaches."""

import os
import shlex
import signal
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import IO

import numpy as np

from nodegen.testing.findings import CheckError
from nodegen_runtime import RunError
from nodegen_runtime.tensor import Array

SECONDS = 30.0
_SAID_BYTES = 400


class Unusable(CheckError):
    """A command does not start, does not end, or does not write its output."""


class Command:
    """Runs `COMMAND CODE HOST_IN HOST_OUT` when it is called with some code and the host's memory.

    It raises RunError if the exit status is not 0. No shell reads the command.
    """

    def __init__(self, text: str, seconds: float = SECONDS) -> None:
        try:
            self.words, self.seconds = shlex.split(text), seconds
        except ValueError as error:
            raise Unusable(f"cannot read the command {text!r}: {error}") from None
        if not self.words:
            raise Unusable("the command for the device is empty")

    def __call__(self, code: bytes, host: Array) -> None:
        with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as said:
            paths = write_inputs(Path(folder), code, host)
            if status := self._run(paths, said):
                said.seek(max(said.seek(0, os.SEEK_END) - _SAID_BYTES, 0))
                last = said.read().decode(errors="replace").strip()
                how = f"exits with status {status}" if status > 0 else f"dies of signal {-status}"
                raise RunError(f"{self.words[0]} {how}" + (f": {last}" if last else ""))
            if not paths[-1].is_file():
                raise Unusable(f"{self.words[0]} does not write HOST_OUT, its last argument")
            if (size := paths[-1].stat().st_size) != len(host):
                sizes = f"{size:,} bytes to HOST_OUT, but HOST_IN has {len(host):,}"
                raise Unusable(f"{self.words[0]} writes {sizes}")
            host[:] = np.fromfile(paths[-1], np.uint8)

    def _run(self, paths: list[Path], said: IO[bytes]) -> int:
        try:
            process = subprocess.Popen(
                [*self.words, *paths],
                stdin=subprocess.DEVNULL,
                stdout=said,
                stderr=said,
                start_new_session=True,
            )
        except OSError as error:
            raise Unusable(f"cannot run {self.words[0]!r}: {error.strerror}") from error
        try:
            return process.wait(self.seconds)
        except subprocess.TimeoutExpired:
            problem = f"does not end within the limit of {self.seconds:g} s, and was killed"
            raise Unusable(f"{self.words[0]} {problem}") from None
        finally:
            if process.returncode is None:
                # Its group includes whatever a script has started.
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()


def write_inputs(folder: Path, code: bytes, host: Array) -> list[Path]:
    """Write what a command reads, and return its three arguments."""
    paths = [folder / name for name in ("code.bin", "host_in.bin", "host_out.bin")]
    paths[0].write_bytes(code)
    host.tofile(paths[1])
    return paths
