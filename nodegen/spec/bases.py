"""Merges the keys of named bases into an entry."""

from collections.abc import Mapping

from nodegen.diagnostics import FollowOnError, SpecError, unknown
from nodegen.spec.tree import Items, Table

_MAX_BASES = 64
_JOINED = ("require", "verify")


def with_bases(entry: Table, bases: Mapping[str, Table]) -> Table:
    """Mappings merge by key and `require` and `verify` lists join; otherwise the entry wins."""
    merged = Table(entry.at)
    for layer in _layers(entry, bases, (), {}).values():
        if not layer.is_whole:
            raise FollowOnError
        for key, value in layer.entries():
            earlier = merged.get(key.value)
            if isinstance(earlier, Table) and isinstance(value, Table):
                both = Table(value.at)
                for name, item in (*earlier.entries(), *value.entries()):
                    both.put(name.value, item, name.at)
                value = both
            elif key.value in _JOINED and isinstance(earlier, Items) and isinstance(value, Items):
                joined = Items(value.at)
                joined += earlier + value
                value = joined
            merged.put(key.value, value, key.at)
    return merged


def _layers(
    entry: Table, bases: Mapping[str, Table], path: tuple[str, ...], found: dict[int, Table]
) -> dict[int, Table]:
    """An entry's bases, each once and after its own bases, and then the entry."""
    for name in entry.texts("base"):
        if name.value not in bases:
            raise unknown(name.at, "base", name.value, bases)
        if name.value in path:
            raise SpecError(name.at, f"bases form a cycle: {' -> '.join((*path, name.value))}")
        if len(path) + len(found) >= _MAX_BASES:
            raise SpecError(name.at, f"an entry may have at most {_MAX_BASES} bases")
        if id(bases[name.value]) not in found:
            _layers(bases[name.value], bases, (*path, name.value), found)
    found[id(entry)] = entry
    return found
