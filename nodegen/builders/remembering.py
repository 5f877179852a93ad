"""Keeps the model of the standard ops, which takes longer to build than most packs on top of it."""

import hashlib
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

from nodegen.cache import cache_folder
from nodegen.formula.vocabulary import COMPARISONS, PRIMITIVES, REDUCTIONS, TESTS
from nodegen.model import OpSetDef
from nodegen.spec.files import find_specs
from nodegen_toolkit.files import replacing

_latest: dict[bytes, OpSetDef] = {}


def remembered_model(specs: Path, build: Callable[[], OpSetDef], *, use_cache: bool) -> OpSetDef:
    """What `build` makes of a folder of specs, which is built again if they or nodegen change.

    The process keeps the latest model. With `use_cache`, the user's cache folder does too.
    """
    contents = [(path, path.read_bytes()) for path in find_specs([specs])]
    key = hashlib.sha256(repr((_generator_stamp(), contents)).encode()).digest()
    if opset := _latest.get(key):
        return opset
    store = _store_for(specs) if use_cache else None
    stored = _read(store, key) if store else None
    opset = stored or build()
    # The key says nothing of other packages' specs.
    if not opset.extends:
        _latest.clear()
        _latest[key] = opset
        if store and not stored:
            _write(store, key, opset)
    return opset


@cache
def _generator_stamp() -> str:
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    changes = [(path, path.stat().st_mtime_ns) for path in files]
    # The table of primitives is the runtime's, so no file of the generator changes with it.
    return repr([sys.version, PRIMITIVES, TESTS, COMPARISONS, REDUCTIONS, changes])


def _store_for(specs: Path) -> Path | None:
    folder = cache_folder()
    name = hashlib.sha256(repr((__file__, specs)).encode()).hexdigest()
    return folder / f"{name}.pickle" if folder else None


def _read(store: Path, key: bytes) -> OpSetDef | None:
    # Unpickling what is not a whole pickle can raise nearly anything.
    with suppress(Exception), store.open("rb") as file:
        if file.read(len(key)) == key:
            opset: OpSetDef = pickle.load(file)
            return opset
    return None


def _write(store: Path, key: bytes, opset: OpSetDef) -> None:
    """Another process sees the whole file or none."""
    with suppress(OSError, RecursionError), replacing(store) as file:
        file.write(key + pickle.dumps(opset))
