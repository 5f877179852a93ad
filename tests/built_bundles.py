"""Bundles, built by their Makefiles with warnings as errors, and run by their sample programs."""

import shlex
import subprocess

import numpy as np

import nodegen_runtime as rt
from nodegen_runtime.execution.feeds import read_sizes
from nodegen_toolkit.c_backend import bundle


def make(folder, *words, flags=""):
    command = ["make", "-s", "-j2", f"CFLAGS=-Wall -Werror {flags}", *words]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[:3000]


class Built:
    """It runs like a program. `emulator` goes before the sample program's name."""

    def __init__(self, function, folder, flags="", emulator="", **options):
        self.folder, self.written = folder, bundle(function, folder, **options)
        self._command = [*shlex.split(emulator), f"./{options.get('name', 'net')}"]
        self._outputs, bound = function.outputs, options.get("bindings", {})
        self._inputs = {
            name: node.type
            for name, node in function.module.placeholders.items()
            if name not in bound and (name in function.inputs or not node.result.uses)
        }
        make(folder, flags=flags)

    def call(self, *words):
        return subprocess.run(
            [*self._command, *words], cwd=self.folder, capture_output=True, text=True
        )

    def run(self, feeds):
        """Raises RunError with what the program says."""
        sizes = read_sizes(self._inputs, feeds, {})
        words = [f"{name}={size}" for name, size in sizes.items()]
        for place, name in enumerate(self._inputs):
            (self.folder / f"in{place}").write_bytes(np.asarray(feeds[name]).tobytes())
            words.append(f"in{place}")
        done = self.call(*words, *(f"out{place}" for place in range(len(self._outputs))))
        if done.returncode:
            raise rt.RunError(done.stderr)
        sizes |= {n: int(size) for n, size in (line.split("=") for line in done.stdout.split())}
        return {
            name: np.fromfile(self.folder / f"out{place}", type.dtype).reshape(
                [size.at(sizes) if isinstance(size, rt.Size) else size for size in type.shape]
            )
            for place, (name, type) in enumerate(self._outputs.items())
        }
