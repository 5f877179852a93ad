"""Loads a generated package for testing, and finds the spec files that its user edits."""

import inspect
import os
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from pathlib import Path

from nodegen.builders.inheritance import lineage
from nodegen.builders.load import load_package
from nodegen.builders.references import Use, uses
from nodegen.config import read_config
from nodegen.diagnostics import CommandError, Location, Report, Source, SpecError, unknown
from nodegen.model import OpSetDef
from nodegen.testing.findings import describe


@cache
def open_package(package: str) -> OpSetDef:
    """The model of a package that imports. Raises CommandError, with the spec line to blame."""
    opset = load_package(package, use_cache=True)
    report = Report()
    for use in (use for each in lineage([opset]) for use in uses(each)):
        if (error := _problem(use)) is not None:
            report.error(original(error.at), error.message)
    report.raise_errors()
    try:
        import_module(package)
    except Exception as error:
        raise CommandError(f"error: cannot import {package}: {describe(error)}") from error
    return opset


def _problem(use: Use) -> SpecError | None:
    module_name, _, name = use.ref.path.rpartition(".")
    try:
        module = import_module(module_name)
    except Exception as error:
        is_missing = isinstance(error, ImportError) and f"{module_name}.".startswith(
            f"{error.name}."
        )
        reason = str(error) if is_missing else describe(error)
        return SpecError(use.ref.at, f"cannot import the {use.what} {use.ref.path}: {reason}")
    if not hasattr(module, name):
        return unknown(use.ref.at, f"{use.what} in {module_name}:", name, vars(module))
    if use.positional is not None:
        try:
            signature = inspect.signature(getattr(module, name))
            signature.bind(*use.positional, **dict.fromkeys(use.keywords))
        except TypeError:
            return use.misfit()
        except ValueError:
            # Some functions that are written in C do not tell their parameters.
            return None
        first = list(signature.parameters)[: len(use.positional)]
        if first != list(use.positional) and set(first) == set(use.positional):
            return use.misfit()
    return None


def original(at: Location) -> Location:
    """A place in a package's copy of a spec, as the same place in the file that it came from."""
    copy = Path(at.source.path)
    text = _text(copy).partition("\n")[2]
    found = next((p for p in _candidates(copy) if p.stem == copy.stem and _text(p) == text), None)
    path = copy.name if found is None else os.path.relpath(found)
    return at._replace(source=Source(path, at.source.lines))


def _candidates(copy: Path) -> Iterator[Path]:
    near = [Path(), *copy.parents[2:4]]
    for place in (*read_config().specs, *(folder / "specs" for folder in near)):
        yield from sorted(place.rglob("*")) if place.is_dir() else [place]
    for folder in near:
        yield from sorted(folder.glob("*.y*ml"))
        yield from sorted(folder.glob("*/*.y*ml"))


def _text(path: Path) -> str:
    is_spec = path.suffix.lower() in (".yaml", ".yml") and path.is_file()
    return path.read_text(encoding="utf-8-sig", errors="replace") if is_spec else ""
