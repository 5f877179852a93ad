"""The `[tool.nodegen]` table of the current folder's pyproject.toml."""

import tomllib
from dataclasses import dataclass
from pathlib import Path

from nodegen.diagnostics import CommandError

_FILE = Path("pyproject.toml")


@dataclass(frozen=True)
class Config:
    """`reference` is where the Markdown reference of the ops goes, if anywhere."""

    specs: tuple[Path, ...] = ()
    out: Path | None = None
    reference: Path | None = None


def read_config() -> Config:
    if not _FILE.is_file():
        return Config()
    try:
        table = (
            tomllib.loads(_FILE.read_text(encoding="utf-8-sig")).get("tool", {}).get("nodegen", {})
        )
    except ValueError as error:
        raise CommandError(f"{_FILE}: error: {error}") from None
    specs = table.get("specs", [])
    specs = specs if isinstance(specs, list) else [specs]
    others = {key: value for key, value in table.items() if key != "specs"}
    if set(others) - {"out", "reference"} or any(
        type(v) is not str for v in (*specs, *others.values())
    ):
        keys = "`specs` (a list of paths), `out` and `reference` (paths)"
        raise CommandError(f"{_FILE}: error: [tool.nodegen] takes {keys}")
    return Config(tuple(map(Path, specs)), **{key: Path(value) for key, value in others.items()})
