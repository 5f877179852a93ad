"""`bundle`, from its arguments to the written folder."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from nodegen_runtime import CompileError, Function
from nodegen_runtime.tooling import pruned
from nodegen_toolkit.c_backend.backend import CBackend
from nodegen_toolkit.c_backend.bundles.backends import PlainBackend, VectorBackend
from nodegen_toolkit.c_backend.bundles.bounds import Bounds, all_dim_names, read_bounds
from nodegen_toolkit.c_backend.bundles.files import bundle_files
from nodegen_toolkit.c_backend.bundles.folder import check_folder, write_folder
from nodegen_toolkit.c_backend.bundles.machine import machine_for
from nodegen_toolkit.c_backend.bundles.schedule import Schedule
from nodegen_toolkit.c_backend.bundles.text import has_formula
from nodegen_toolkit.c_backend.bundles.weights import WeightsFile
from nodegen_toolkit.c_backend.cores import usable_cores
from nodegen_toolkit.c_backend.planners.plans import Target
from nodegen_toolkit.c_backend.toolchain import MOST_THREADS
from nodegen_toolkit.c_backend.translation import Functions
from nodegen_toolkit.copies import bound_constants, private_copy

_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,63}")
_TAKEN_NAMES = ("all", "clean", "kernels", "makefile", "gnumakefile")
"""The sample program has the bundle's name, and so has its rule."""


class Bundle(NamedTuple):
    """What `bundle` wrote. `refusals` says which sizes within the bounds it does not take."""

    weights_bytes: int
    memory_bytes: int
    refusals: tuple[str, ...]


def bundle(
    function: Function,
    folder: str | os.PathLike[str],
    name: str = "net",
    *,
    bindings: Mapping[str, Any] | None = None,
    bounds: Bounds | None = None,
    threads: int | None = None,
    compiler: str | None = None,
    precision: str = "float32",
    embed_weights: bool = False,
    plain: bool = False,
) -> Bundle:
    """Write a function as C, a header, its weights and a Makefile.

    `bindings` become weights. `bounds` has, for the name of a Dim, its greatest size or a pair of
    the least and the greatest. `threads`, `compiler` and `precision` are those of `CBackend`, but
    the compiler may be for another machine. `embed_weights` compiles the weights in. A `plain`
    bundle does that too, and needs no threads, vectors, heap or operating system.
    """
    _check(function, name, CBackend(threads, compiler, precision=precision), is_plain=plain)
    check_folder(folder := Path(folder), name)
    work = pruned(private_copy(function, _weights(function, bindings)))
    if not work.outputs:
        raise CompileError(f"{function.name!r} saves nothing, so a bundle of it would do nothing")
    for label, type in work.inputs.items():
        if not all(map(has_formula, type.shape)):
            raise CompileError(f"a bundle cannot state the shape of the input {label!r}: {type}")
    dims = all_dim_names(work)
    ranges = read_bounds(bounds or {}, dims)
    machine, prefix = machine_for(compiler, is_plain=plain), f"{name}_"
    if machine.toolchain is None:
        target = Target(lanes=1, widest=1, threads=1, dims=tuple(dims))
        backend: CBackend = PlainBackend(Functions(target, prefix, has_sized_entries=False))
    else:
        target = machine.toolchain.target(threads or min(usable_cores(), MOST_THREADS), dims)
        functions = Functions(target, prefix, has_sized_entries=False)
        backend = VectorBackend(functions, machine.toolchain, precision)
    weights = WeightsFile(target)
    schedule = Schedule(work, backend, weights, ranges, dims)
    if schedule.instructions.missing:
        listed = "".join(f"\n  {each}" for each in schedule.instructions.missing)
        raise CompileError(f"a bundle has no NumPy, and these instructions have no C form:{listed}")
    embeds = embed_weights or plain
    files = bundle_files(
        name, work, schedule, weights, target=target, machine=machine, embeds_weights=embeds
    )
    write_folder(folder, name, files)
    refusals = tuple(dict.fromkeys(schedule.refusals))
    return Bundle(weights.nbytes, schedule.memory_bytes, refusals)


def _weights(function: Function, bindings: Mapping[str, Any] | None) -> dict[str, Any]:
    """Without bindings, trainable placeholders are inputs. With them, a missing one is a slip."""
    if bindings is None:
        return {}
    if not isinstance(bindings, Mapping):
        raise CompileError(f"bindings: expected Bindings, found {type(bindings).__name__}")
    written = function.outputs
    for name in function.inputs:
        is_a_weight = function.module.placeholders[name].trainable and name not in written
        if is_a_weight and name not in bindings:
            raise CompileError(f"the placeholder {name!r} is trainable, but the bindings lack it")
    return bound_constants(function, bindings, CompileError)


def _check(function: Function, name: str, options: CBackend, *, is_plain: bool) -> None:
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
