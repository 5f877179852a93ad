"""Loads C as shared libraries, and first builds those that the cache lacks."""

import ctypes
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from nodegen_runtime import CompileError
from nodegen_toolkit.c_backend import build_cache
from nodegen_toolkit.c_backend.cores import usable_cores
from nodegen_toolkit.c_backend.toolchain import Toolchain, Unit, run_compiler


def _build_key(toolchain: Toolchain, units: Sequence[Unit]) -> str:
    texts = [text for unit in units for text in (unit.text, *toolchain.flags_for(unit))]
    return build_cache.key(*toolchain.command, toolchain.macros, *texts)


def load(toolchain: Toolchain, *libraries: Sequence[Unit]) -> list[ctypes.CDLL]:
    """Load one shared library for each list of C units, building those that the cache lacks."""
    limit = build_cache.size_limit()
    try:
        folder = build_cache.cache_folder()
        paths = [folder / f"{_build_key(toolchain, units)}.so" for units in libraries]
        with build_cache.locked(folder, to_write=False):
            loaded = {path: _opened(path) for path in paths if build_cache.is_whole(path)}
        missing = {p: units for p, units in zip(paths, libraries, strict=True) if p not in loaded}
        if missing:
            with build_cache.staging_folder(folder) as staging:
                _build(toolchain, missing, Path(staging))
                with build_cache.locked(folder, to_write=True):
                    for path in missing:
                        build_cache.store(Path(staging, path.name), path)
                        loaded[path] = _opened(path)
                    build_cache.trim(folder, limit, kept=paths)
        return [loaded[path] for path in paths]
    except OSError as error:
        raise CompileError(
            f"cannot use the C backend's cache, which is safe to delete: {error}"
        ) from None


def _opened(path: Path) -> ctypes.CDLL:
    build_cache.mark_used(path)
    return ctypes.CDLL(str(path))


def _build(toolchain: Toolchain, libraries: dict[Path, Sequence[Unit]], staging: Path) -> None:
    sources = {
        path: [staging / f"{path.stem}-{index}.c" for index in range(len(units))]
        for path, units in libraries.items()
    }
    files = [source for each in sources.values() for source in each]

    def translate(source: Path, unit: Unit) -> None:
        source.write_text(unit.text, encoding="utf-8")
        command = [*toolchain.command, *toolchain.flags_for(unit)]
        run_compiler([*command, "-pipe", "-c", str(source), "-o", f"{source}.o"])

    def link(path: Path) -> None:
        built, objects = staging / path.name, [f"{source}.o" for source in sources[path]]
        run_compiler([*toolchain.command, "-shared", "-pthread", *objects, "-o", str(built), "-lm"])

    with ThreadPoolExecutor(usable_cores()) as pool:
        list(pool.map(translate, files, [unit for each in libraries.values() for unit in each]))
        list(pool.map(link, libraries))
