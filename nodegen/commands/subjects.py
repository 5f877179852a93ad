"""Finds what a command works on: packs, text files and functions."""

import io
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from types import ModuleType

import nodegen_ops
import nodegen_runtime as rt
from nodegen.commands.progress import progress_with_bars
from nodegen.diagnostics import CommandError
from nodegen_runtime.errors import choices
from nodegen_runtime.passes.backend import find_backend
from nodegen_toolkit import text
from nodegen_toolkit.files import read_limited
from nodegen_toolkit.text.tokens import MAX_CHARACTERS

Subject = rt.Function | rt.IRFunction
TEXT_SUFFIX = ".nodegen"


@contextmanager
def reporting() -> Iterator[None]:
    """Turn the errors that a user's input can cause into a CommandError."""
    try:
        yield
    except text.ParseError as error:
        raise CommandError(str(error)) from None
    except rt.NodegenError as error:
        raise CommandError(f"error: {error}") from None


def import_packs(names: Sequence[str], backend: str) -> list[ModuleType]:
    """The packages of `--pack`. Either they or the standard ops have to offer the backend."""
    packs = [import_pack(name) for name in names]
    opsets = [opset for pack in (nodegen_ops, *packs) for opset in pack.OPSET.lineage]
    known = dict.fromkeys([rt.Backend.name, *(name for each in opsets for name in each.backends)])
    if backend not in known:
        raise CommandError(
            f"error: no backend is named {backend!r}; {choices(backend, known)}\n"
            "A pack's backend needs `--pack PACKAGE` too."
        )
    return packs


def import_pack(name: str, *first: Path) -> ModuleType:
    """The generated package of a name. It is looked for in `first`, then the current folder."""
    sys.path[:0] = map(str, (*first, Path.cwd()))
    try:
        # A shell completes a package's folder with a slash.
        pack = import_module(name.rstrip("/"))
    except Exception as error:
        # Importing runs the user's kernels module, which may raise anything.
        raise CommandError(f"error: cannot import the pack {name!r}: {_cause(error)}") from None
    if not isinstance(getattr(pack, "OPSET", None), rt.OpSet):
        raise CommandError(f"error: --pack expects a generated package, found {name!r}")
    return pack


def _cause(error: Exception) -> str:
    """Why an import failed, and where if that was in the user's own code."""
    if isinstance(error, ImportError | SyntaxError):
        return str(error)
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__}: {error} ({frame.filename}, line {frame.lineno})"


def choose_function(module: rt.Module, name: str | None) -> rt.Function:
    functions = module.functions
    if name is None:
        name = next(iter(functions)) if len(functions) == 1 else "main"
    if name not in functions:
        known = choices(name, functions)
        raise CommandError(f"error: no function is named {name!r}, so use --function; {known}")
    return functions[name]


def choose_backend(subject: Subject, name: str, host: str | None) -> rt.Backend:
    backend = find_backend(subject, name)
    if host is not None:
        # Most commands have no use for the accelerator tools, and start sooner without them.
        from nodegen_toolkit.targets import Accelerator

        if not isinstance(backend, Accelerator):
            raise CommandError("error: --host needs a --backend that extends Accelerator")
        backend.host = host
    if getattr(backend, "progress", False) is None:
        vars(backend)["progress"] = progress_with_bars()
    return backend


def read_text(file: str, packs: Sequence[ModuleType], backend: str) -> rt.Module | rt.IRFunction:
    """The text form in a file, or on standard input for `-`, with the packs attached."""
    holder = rt.Module().create_function("packs")
    for pack in (nodegen_ops, *packs):
        holder.attach(pack.OPSET)
    opsets = [*(pack.OPSET for pack in packs), *find_backend(holder, backend).own_opsets]
    path = "<stdin>" if file == "-" else file
    found = text.loads(_content_of(file, path), opsets, path=path)
    subjects = [found] if isinstance(found, rt.IRFunction) else found.functions.values()
    for subject in subjects:
        for pack in packs:
            subject.attach(pack.OPSET)
    return found


def _content_of(file: str, path: str) -> str:
    try:
        with open(0 if file == "-" else file, "rb", closefd=file != "-") as stream:
            content = read_limited(stream, MAX_CHARACTERS)
        return io.TextIOWrapper(io.BytesIO(content), "utf-8-sig").read()
    except OSError as error:
        raise CommandError(f"{path}: error: {error.strerror}") from None
    except UnicodeDecodeError:
        raise CommandError(
            f"{path}: error: this is not UTF-8 text; `nodegen dump --full` prints a model as text"
        ) from None
