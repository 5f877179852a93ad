"""Keeps the results of points, so that a sweep can go on where it stopped."""

import hashlib
import json
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from nodegen.diagnostics import CommandError
from nodegen_toolkit.files import replacing
from nodegen_toolkit.files.destinations import content_of

FOLDER = ".points"
_CODE = (".py", ".j2", ".yaml", ".so", ".pyd")


class Store:
    """The results in a sweep's folder that come from the contents of some `files` and `options`.

    A result is forgotten if the Python that made it changes, such as a pack's rules, or nodegen.
    """

    def __init__(self, out: Path, files: Sequence[Path], options: object) -> None:
        self._folder, self._stamps = out / FOLDER, {each: _stamp(each) for each in files}
        self._key = [options, *((each.name, _digest(content_of(each))) for each in files)]
        self._stamp_of_code = cache(_stamp_of_code)

    def get(self, settings: Sequence[str]) -> Any:
        """The result for some settings, or None. A damaged file counts as none."""
        with suppress(OSError, ValueError, LookupError, TypeError):
            kept = json.loads(self._path(settings).read_bytes())
            if kept["stamps"] == list(map(self._stamp_of_code, kept["code"])):
                return kept["result"]
        return None

    def put(self, settings: Sequence[str], result: Any, code: Sequence[str]) -> None:
        """Keep a result, which some `code` has made. Raises CommandError if a file has changed."""
        for path, stamp in self._stamps.items():
            if _stamp(path) != stamp:
                raise CommandError(f"{path}: error: this has changed during the sweep; start anew")
        kept = {"code": code, "stamps": list(map(self._stamp_of_code, code)), "result": result}
        self._folder.mkdir(parents=True, exist_ok=True)
        with replacing(self._path(settings)) as file:
            file.write(json.dumps(kept, separators=(",", ":")).encode())

    def _path(self, settings: Sequence[str]) -> Path:
        return self._folder / f"{_digest([repr((self._key, sorted(settings))).encode()])}.json"


def imported_code(without: str) -> list[str]:
    """The files and folders of the packages that this process has imported, but for one."""
    skipped = {without, "__main__", "__mp_main__", *sys.stdlib_module_names}
    modules = [
        each for name, each in sys.modules.items() if "." not in name and name not in skipped
    ]
    places = [vars(each).get("__path__") or [vars(each).get("__file__")] for each in modules]
    return sorted({place for own in places for place in own if place})


def _stamp_of_code(place: str) -> str:
    files = [Path(place)] if Path(place).is_file() else sorted(Path(place).rglob("*"))
    return _digest(repr((each, _stamp(each))).encode() for each in files if each.suffix in _CODE)


def _stamp(path: Path) -> tuple[int, int]:
    facts = path.stat()
    return facts.st_size, facts.st_mtime_ns


def _digest(pieces: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for piece in pieces:
        digest.update(piece)
    return digest.hexdigest()
