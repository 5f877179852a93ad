"""Loads an op set and those that it extends."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path

from nodegen.builders.inheritance import lineage
from nodegen.builders.opset_builder import OpSetBuilder
from nodegen.builders.params import read_settings
from nodegen.builders.remembering import remembered_model
from nodegen.diagnostics import CommandError, Report, SpecError
from nodegen.model import STANDARD, OpSetDef
from nodegen.spec.files import SETTINGS, SPEC_FOLDER, find_specs, package_folder, read_specs
from nodegen.spec.tree import Text


def load_opset(
    places: Iterable[Path], package: str, *, use_cache: bool = False, settings: Iterable[str] = ()
) -> OpSetDef:
    """The checked model of the specs in some files and folders. Raises CommandError.

    Each of `settings` gives a param another value, as `NAME=VALUE`.
    """
    return _Loader(use_cache).load(places, package, settings)


def load_package(package: str, *, use_cache: bool = False) -> OpSetDef:
    """The model of a generated package, from the specs that it carries."""
    return _Loader(use_cache).load_generated(_specs_of(package), package)


def _specs_of(package: str) -> Path:
    folder = package_folder(package)
    if folder is None or not (folder / SPEC_FOLDER).is_dir():
        raise CommandError(f"error: no generated package named {package!r} can be imported here")
    return folder / SPEC_FOLDER


class _Loader:
    def __init__(self, use_cache: bool) -> None:
        self._use_cache = use_cache
        self._loaded: dict[str, OpSetDef | None] = {}

    def load_generated(self, specs: Path, package: str) -> OpSetDef:
        stored = specs / SETTINGS
        settings = stored.read_text("utf-8").splitlines()[1:] if stored.is_file() else []
        build = partial(self.load, [specs], package, settings)
        if package != STANDARD:
            return build()
        opset = self._loaded[package] = remembered_model(specs, build, use_cache=self._use_cache)
        return opset

    def load(self, places: Iterable[Path], package: str, settings: Iterable[str]) -> OpSetDef:
        self._loaded[package] = None
        given = read_settings(settings)
        report = Report(f"{name}={text.value}" for name, text in given.items())
        files = read_specs(find_specs(places), report)
        lists = [
            doc.texts("extends") for file in files for doc in file.documents if "extends" in doc
        ]
        parents: list[OpSetDef] = []
        for name in (name for each in lists for name in each):
            with report.catching():
                parents.append(self._parent(name))
        if not lists:
            standard = self._loaded.get(STANDARD)
            parents.append(standard or self.load_generated(_specs_of(STANDARD), STANDARD))
        if len(parents) < sum(map(len, lists)):
            report.raise_errors()
        ancestors = {each for parent in parents for each in lineage(parent.extends)}
        extends = [parent for parent in dict.fromkeys(parents) if parent not in ancestors]
        with report.catching():
            builder = OpSetBuilder(package, files, extends, report, given)
            self._loaded[package] = builder.build()
        report.raise_errors()
        opset = self._loaded[package]
        if opset is None:
            raise CommandError(f"error: cannot build {package}")
        return opset

    def _parent(self, name: Text) -> OpSetDef:
        if name.value not in self._loaded:
            try:
                specs = _specs_of(name.value)
            except CommandError as error:
                raise SpecError(name.at, str(error).removeprefix("error: ")) from None
            return self.load_generated(specs, name.value)
        found = self._loaded[name.value]
        if found is None:
            raise SpecError(name.at, f"{name.value} would extend itself")
        return found
