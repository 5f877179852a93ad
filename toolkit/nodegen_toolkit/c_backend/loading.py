"""Loads C as shared libraries, and first builds those that the cache lacks."""

import ctypes
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from nodegen_runtime import CompileError
from nodegen_toolkit.c_backend import build_cache
from nodegen_toolkit.c_backend.cores import usable_cores
from nodegen_toolkit.c_backend.toolchain import Toolchain, Unit, run_compiler

_NO_CACHE = (
    "temporary folder; set XDG_CACHE_HOME to a folder that only you can write, "
    "and that is on no `noexec` mount"
)
_loaded: dict[str, ctypes.CDLL] = {}
"""This process's libraries by their file names. With one copy of each, it has one thread pool."""


def _file_name(toolchain: Toolchain, units: Sequence[Unit]) -> str:
    texts = [text for unit in units for text in (unit.text, *toolchain.flags_for(unit))]
    return f"{build_cache.key(*toolchain.command, toolchain.macros, *texts)}.so"


def load(toolchain: Toolchain, *libraries: Sequence[Unit]) -> list[ctypes.CDLL]:
    """Load one shared library for each list of C units, building those that the cache lacks."""
    limit, folder = build_cache.size_limit(), build_cache.cache_folder()
    names = [_file_name(toolchain, units) for units in libraries]
    pairs = zip(names, libraries, strict=True)
    missing = {name: units for name, units in pairs if not _load_cached(folder, name)}
    if missing:
        try:
            with build_cache.staging_folder(folder) as staging:
                _build(toolchain, missing, staging)
                added = sum((staging / name).stat().st_size for name in missing)
                for name in missing:
                    _load_file(staging / name)
                    if folder:
                        build_cache.store(staging / name, folder / name)
            if folder:
                build_cache.trim(folder, limit, added, kept=[folder / name for name in names])
        except OSError as error:
            place = "cache, which is safe to delete" if folder else _NO_CACHE
            raise CompileError(f"cannot use the C backend's {place}: {error}") from None
    return [_loaded[name] for name in names]


def _load_cached(folder: Path | None, name: str) -> bool:
    """Load a build from the cache, and say whether it is there. Without one, it is in memory."""
    if folder is None:
        return name in _loaded
    # Another process may remove the build at any time.
    with suppress(OSError):
        if build_cache.is_whole(folder / name):
            build_cache.mark_used(folder / name)
            _load_file(folder / name)
            return True
    return False


def _load_file(path: Path) -> None:
    if path.name not in _loaded:
        _loaded.setdefault(path.name, ctypes.CDLL(str(path)))


def _build(toolchain: Toolchain, libraries: dict[str, Sequence[Unit]], staging: Path) -> None:
    sources = {
        name: [staging / f"{name}-{index}.c" for index in range(len(units))]
        for name, units in libraries.items()
    }
    files = [source for each in sources.values() for source in each]

    def translate(source: Path, unit: Unit) -> None:
        # GCC passes a file's name on to its assembler without quoting it.
        source.write_text(f'#line 1 "{source.name}"\n{unit.text}', encoding="utf-8")
        command = [*toolchain.command, *toolchain.flags_for(unit)]
        run_compiler([*command, "-pipe", "-c", str(source), "-o", f"{source}.o"])

    def link(name: str) -> None:
        built, objects = staging / name, [f"{source}.o" for source in sources[name]]
        run_compiler([*toolchain.command, "-shared", "-pthread", *objects, "-o", str(built), "-lm"])

    with ThreadPoolExecutor(usable_cores()) as pool:
        list(pool.map(translate, files, [unit for each in libraries.values() for unit in each]))
        list(pool.map(link, libraries))
