"""The `[tool.nodegen]` table of the current folder's pyproject.toml."""

import tomllib
from dataclasses import dataclass
from pathlib import Path

from nodegen.diagnostics import CommandError

_FILE = Path("pyproject.toml")


@dataclass(frozen=True)
class Config:
    """What `nodegen generate` does by default. `reference` is where the ops' Markdown goes."""

    specs: tuple[Path, ...] = ()
    out: Path | None = None
    reference: Path | None = None


def read_config() -> Config:
    if not _FILE.is_file():
        return Config()
    try:
        project = tomllib.loads(_FILE.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise CommandError(f"{_FILE}: error: {error}") from None
    tools = project.get("tool", {})
    table = tools.get("nodegen", {}) if isinstance(tools, dict) else None
    if not isinstance(table, dict):
        raise CommandError(f"{_FILE}: error: [tool.nodegen] must be one table")
    specs = table.get("specs", [])
    specs = specs if isinstance(specs, list) else [specs]
    others = {key: value for key, value in table.items() if key != "specs"}
    are_paths = all(isinstance(value, str) for value in (*specs, *others.values()))
    if not are_paths or not others.keys() <= {"out", "reference"}:
        keys = "`specs` (a list of paths), `out` and `reference` (paths)"
        raise CommandError(f"{_FILE}: error: [tool.nodegen] takes {keys}")
    return Config(tuple(map(Path, specs)), **{key: Path(value) for key, value in others.items()})
