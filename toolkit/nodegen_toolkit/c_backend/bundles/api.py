"""`bundle`, from its arguments to the written folder."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from nodegen_runtime import Backend, CompileError, Function
from nodegen_runtime.graph.copying import pruned
from nodegen_runtime.passes.backend import find_backend
from nodegen_toolkit.c_backend.backend import CBackend
from nodegen_toolkit.c_backend.bundles.backends import (
    Machine,
    PlainBackend,
    VectorBackend,
    machine_for,
)
from nodegen_toolkit.c_backend.bundles.bounds import (
    Bounds,
    all_dim_names,
    naming_finders,
    read_bounds,
)
from nodegen_toolkit.c_backend.bundles.files import bundle_files, check_folder, write_folder
from nodegen_toolkit.c_backend.bundles.offloading import Offloading
from nodegen_toolkit.c_backend.bundles.schedule import Schedule
from nodegen_toolkit.c_backend.bundles.text import has_formula
from nodegen_toolkit.c_backend.bundles.weights import WeightsFile
from nodegen_toolkit.c_backend.cores import usable_cores
from nodegen_toolkit.c_backend.planners.plans import Target
from nodegen_toolkit.c_backend.toolchain import MOST_THREADS
from nodegen_toolkit.c_backend.translation import Functions
from nodegen_toolkit.copies import bound_weights, private_copy

_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,63}")
_TAKEN_NAMES = ("all", "clean", "kernels", "makefile", "gnumakefile")
"""The sample program and its Makefile rule take the bundle's name, and these would clash."""


class Bundle(NamedTuple):
    """What `bundle` wrote."""

    weights_bytes: int
    """The size of the weights, as they are packed for the kernels."""
    memory_bytes: int
    """How much memory the caller has to give one run, besides its inputs and outputs."""
    refusals: tuple[str, ...]
    """Messages about what it cannot run, such as some sizes within the bounds, one for a cause."""
    device_bytes: int = 0
    """How much memory the caller has to share with an accelerator."""


def bundle(
    function: Function,
    folder: str | os.PathLike[str],
    name: str = "net",
    *,
    backend: str | Backend = "c",
    bindings: Mapping[str, Any] | None = None,
    bounds: Bounds | None = None,
    threads: int | None = None,
    compiler: str | None = None,
    precision: str = "float32",
    embed_weights: bool = False,
    plain: bool = False,
) -> Bundle:
    """Write a function as a folder of C that builds with `make` and runs without Python.

    The folder gets the sources, a header, the weights, a sample program and a Makefile. `name` is
    what their files and symbols start with. An earlier bundle of that name is replaced, and other
    files in `folder` are left alone. The `Bundle` that it returns says how large the result is.

    With an accelerator as `backend`, the bundle also has the device's code, and a C model that runs
    it until you supply a driver. The other options are for its host.

    `bindings` has values for placeholders, such as trained weights, and they become constants. If
    it is given, no trainable placeholder may be missing from it.

    A bundle states its memory, so each size that memory depends on needs an upper bound. `bounds`
    maps the name of a `Dim` to its greatest size, or to a pair of the least and the greatest. A
    `Dim` that has a `max` of its own needs no entry.

    `threads` is the most that a run uses, by default this machine's cores. `compiler` is the
    command of GCC or Clang with its flags, and may be for another machine. With the `precision`
    "bfloat16", matrix products may round their inputs to that type.

    `embed_weights` compiles the weights into the library, so that it reads no file. A `plain`
    bundle does that too, and is scalar C that needs no threads, heap or operating system.

    It raises `CompileError` if the function or an option will not do, and `OSError` if the folder
    cannot be written. Either leaves the folder as it was.
    """
    _check_options(function, name, CBackend(threads, compiler, precision=precision), is_plain=plain)
    accelerator = _accelerator(function, backend)
    check_folder(folder := Path(folder), name, has_device=accelerator is not None)
    work = pruned(private_copy(function, bound_weights(function, bindings, CompileError)))
    _check_interface(work)
    dims = all_dim_names(work)
    ranges = read_bounds(bounds or {}, dims)
    machine = machine_for(compiler, is_plain=plain)
    target = _target_for(machine, threads, dims)
    host, weights = _backend_for(machine, target, name, precision), WeightsFile(target)
    device = accelerator._in_bundle(host, weights) if accelerator else None
    with naming_finders(work):
        schedule = Schedule(work, device.backend if device else host, weights, ranges, dims, device)
    if schedule.instructions.missing:
        listed = "".join(f"\n  {each}" for each in schedule.instructions.missing)
        raise CompileError(f"a bundle has no NumPy, and these instructions have no C form:{listed}")
    share = device.finish(name, is_plain=plain) if device else None
    embeds = embed_weights or plain
    files = bundle_files(
        name, work, schedule, weights, share, target=target, machine=machine, embeds_weights=embeds
    )
    write_folder(folder, name, files)
    refusals = tuple(dict.fromkeys([*(share.refusals if share else ()), *schedule.refusals]))
    return Bundle(weights.nbytes, schedule.memory_bytes, refusals, share.nbytes if share else 0)


def _accelerator(function: Function, backend: str | Backend) -> Offloading | None:
    if backend == CBackend.name:
        return None
    found = find_backend(function, backend)
    if not isinstance(found, Offloading):
        raise CompileError(
            f'a bundle\'s backend is "c" by that name, or an accelerator, found {found.name!r}'
        )
    return found


def _check_interface(function: Function) -> None:
    if not function.outputs:
        raise CompileError(f"{function.name!r} saves nothing, so a bundle of it would do nothing")
    for name, type in function.inputs.items():
        if not all(map(has_formula, type.shape)):
            raise CompileError(f"a bundle cannot state the shape of the input {name!r}: {type}")


def _target_for(machine: Machine, threads: int | None, dims: list[str]) -> Target:
    if machine.toolchain is None:
        return Target(lanes=1, widest=1, threads=1, dims=tuple(dims))
    return machine.toolchain.target(threads or min(usable_cores(), MOST_THREADS), dims)


def _backend_for(machine: Machine, target: Target, name: str, precision: str) -> CBackend:
    functions = Functions(target, f"{name}_", has_sized_entries=False)
    if machine.toolchain is None:
        return PlainBackend(functions)
    return VectorBackend(functions, machine.toolchain, precision)


def _check_options(function: Function, name: str, options: CBackend, *, is_plain: bool) -> None:
    if not isinstance(function, Function):
        raise CompileError(f"bundle takes a Function, found {type(function).__name__}")
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise CompileError(
            f"a bundle's name is a letter and up to 63 letters, digits or `_`, found {name!r}"
        )
    if name.lower() in _TAKEN_NAMES:
        raise CompileError(f"a bundle cannot be named {name!r}, which its Makefile uses")
    if is_plain and (options.threads not in (None, 1) or options.precision != "float32"):
        raise CompileError("a plain bundle has one thread, and never rounds to bfloat16")
