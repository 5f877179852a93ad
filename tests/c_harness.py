"""A backend that runs each C kernel in a process of its own, on operands of exactly their size.

So AddressSanitizer sees any access past an operand, and an emulator can run another CPU's code.
"""

import shlex
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import nodegen_runtime as rt
from nodegen_toolkit.c_backend import CBackend
from nodegen_toolkit.c_backend.toolchain import FLAGS, Toolchain, Unit
from nodegen_toolkit.c_backend.translation import Functions, Translation
from nodegen_toolkit.c_backend.units import factor_units, library_units

DRIVER = """
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
extern const char exported_library[];
extern const void *library;
typedef void pack_fn(const void *, const long *, void *, void **, long);
pack_fn pack_matrices, pack_winograd;
%(declarations)s

static void *exactly(long bytes) {
  void *memory;
  return posix_memalign(&memory, 64, bytes) ? 0 : memory;
}

/* Reads each operand as its size and its bytes, runs a kernel, and writes the bytes back. */
int main(int argc, char **argv) {
  void *arg[256] = {0};
  long sizes[256], count = 0;
  for (; fread(sizes + count, 8, 1, stdin); count++)
    if (fread(arg[count] = exactly(sizes[count]), 1, sizes[count], stdin) != sizes[count]) return 9;
  int status = 9;
  library = exported_library;
  %(statements)s
  for (long i = 0; i < count; i++) fwrite(arg[i], 1, sizes[i], stdout);
  fflush(stdout);
  _Exit(status);
}
"""
_folder = tempfile.TemporaryDirectory()
_objects = {}


class Isolated(CBackend):
    """`compiler` has all flags that name the processor, and `emulator` goes before the program."""

    def __init__(self, compiler, emulator="", **options):
        super().__init__(3, **options)
        self._command, self._emulator = (*shlex.split(compiler), *FLAGS), shlex.split(emulator)

    def _toolchain(self):
        listing = [*self._command, "-dM", "-E", "-x", "c", "/dev/null"]
        return Toolchain(self._command, subprocess.check_output(listing, text=True))

    def load(self, ir):
        toolchain = self._toolchain()
        target = toolchain.target(self.threads)
        translation = Translation(ir, Functions(target))
        units = [*translation.units(2), *library_units(target), _driver(translation)]
        units += [unit for name in translation.factors for unit in factor_units(name, target)]
        with ThreadPoolExecutor(2) as pool:
            objects = list(pool.map(lambda unit: _object(toolchain, unit), units))
        program = Path(tempfile.mkdtemp(dir=_folder.name)) / "program"
        subprocess.run([*self._command, *objects, "-o", program, "-pthread", "-lm"], check=True)
        return _Executor(translation, [*self._emulator, program])


def _object(toolchain, unit):
    if (toolchain, unit) not in _objects:
        path = Path(tempfile.mkdtemp(dir=_folder.name)) / "unit.c"
        path.write_text(unit.text)
        flags = [*toolchain.flags_for(unit), "-Wno-psabi", "-c", path, "-o", path.with_suffix(".o")]
        subprocess.run([*toolchain.command, *flags], check=True)
        _objects[toolchain, unit] = path.with_suffix(".o")
    return _objects[toolchain, unit]


def _driver(translation):
    declarations, statements = [], []
    for name in translation.factors:
        declarations.append(f"extern const char exported_{name}[]; extern const void *{name};")
        statements.append(f"{name} = exported_{name};")
    for name, kernel in {
        translation.functions[i].name: k for i, k in translation.kernels.items()
    }.items():
        declarations.append(f"int {name}(void **);")
        packing = ""
        if weights := kernel.weights:
            plan = f"(long[]){{{', '.join(map(str, weights.plan))}}}"
            sources = f"(void *[3]){{{', '.join(f'arg[{each}]' for each in weights.operands)}}}"
            to = f"arg[count] = exactly({weights.nbytes})"
            packing = f"{weights.function}({weights.factors}, {plan}, {to}, {sources}, 2), "
        statements.append(f'if (!strcmp(argv[1], "{name}")) {packing}status = {name}(arg);')
    parts = {"declarations": "\n".join(declarations), "statements": "\n  ".join(statements)}
    return Unit(DRIVER % parts)


class _Executor(rt.Executor):
    def __init__(self, translation, command):
        self._names = {inst: each.name for inst, each in translation.functions.items()}
        self._command = command

    def engine(self, inst):
        return "c" if inst in self._names else "numpy"

    def bind(self, inst, arrays):
        return (lambda: self._run(inst, arrays)) if inst in self._names else inst.bind(arrays)

    def _run(self, inst, arrays):
        given = b"".join(np.int64(each.nbytes).tobytes() + each.tobytes() for each in arrays)
        done = subprocess.run([*self._command, self._names[inst]], input=given, capture_output=True)
        assert done.returncode == 0, done.stderr.decode()
        start, written = 0, set()
        for buffer, array in zip(inst.operands, arrays, strict=True):
            # An output comes first, and may be an input too.
            if buffer in inst.outputs and buffer not in written:
                array[...] = np.ndarray(array.shape, array.dtype, done.stdout, start)
                written.add(buffer)
            start += array.nbytes
