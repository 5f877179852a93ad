"""What calibration finds out about a function, and the file that holds it."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

import nodegen_runtime as rt
from nodegen_runtime.tensor import Array
from nodegen_toolkit.files import read_limited, replacing
from nodegen_toolkit.quantization.fingerprints import Fingerprint

FORMAT, FORMAT_VERSION = "nodegen profile", 2
MAX_FILE_BYTES = 256 << 20
_LARGEST = float(np.finfo(np.float32).max)
"""No number in a file may be larger, so that none overflows when scales are worked out."""
_LARGEST_FACTOR = 2.0**32


class Histogram(NamedTuple):
    """How many elements fell in each of some equal bins from the least to the greatest."""

    low: float
    high: float
    counts: Array


class Profile:
    """What `calibrate` measured on a function's samples.

    Give it to `quantize` in place of the samples. It serves that function with any choice of
    options, so the slow step is done only once. Another function refuses it. `save` and `load` keep
    it in a file.
    """

    # A profile that was stored without these has the defaults.
    fingerprint: Fingerprint | None = None
    floats: Sequence[str] = ()
    attenuations: Mapping[str, Array] = MappingProxyType({})
    bodies: Mapping[str, Profile] = MappingProxyType({})

    def __init__(
        self, histograms: dict[str, Histogram], factors: dict[str, Array], means: dict[str, Array]
    ) -> None:
        # All three are by the names of tensors. The last two have a number for each channel.
        self.histograms, self.factors, self.means = histograms, factors, means

    @property
    def ranges(self) -> dict[str, tuple[float, float]]:
        """The least and the greatest element of each tensor that may be quantized, by its name."""
        return {name: (each.low, each.high) for name, each in self.histograms.items()}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the profile to a JSON file, or raise `ModelError`.

        An earlier file at `path` stays until the new one is whole.
        """
        data = {"format": FORMAT, "version": FORMAT_VERSION, **_entries(self)}
        data["bodies"] = {name: _entries(each) for name, each in self.bodies.items()}
        if self.fingerprint is not None:
            data["fingerprint"] = self.fingerprint._asdict()
        content = json.dumps(data, separators=(",", ":")).encode()
        if len(content) > MAX_FILE_BYTES:
            raise rt.ModelError(f"{path}: it would be past the limit of {MAX_FILE_BYTES >> 20} MiB")
        try:
            with replacing(Path(path)) as file:
                file.write(content)
        except OSError as error:
            raise rt.ModelError(f"{path}: {error.strerror}") from None

    @staticmethod
    def load(path: str | os.PathLike[str]) -> Profile:
        """Read the profile that `save` wrote to `path`. Raises `ModelError` for any other file."""
        try:
            with open(path, "rb") as file:
                content = read_limited(file, MAX_FILE_BYTES)
            return _parsed(json.loads(content))
        except OSError as error:
            raise rt.ModelError(f"{path}: {error.strerror}") from None
        except RecursionError:
            raise rt.ModelError(f"{path}: not a profile: it is nested too deeply") from None
        except ValueError as error:
            raise rt.ModelError(f"{path}: not a profile: {error}") from None


def _entries(profile: Profile) -> dict[str, Any]:
    """What a file has for one function or body."""
    tensors = {
        name: {"low": low, "high": high, "counts": counts.tolist()}
        for name, (low, high, counts) in profile.histograms.items()
    }
    data: dict[str, Any] = {"tensors": tensors, "floats": list(profile.floats)}
    for key in ("factors", "attenuations", "means"):
        data[key] = {name: vector.tolist() for name, vector in getattr(profile, key).items()}
    return data


def _parsed(data: Any) -> Profile:
    if not isinstance(data, dict) or data.get("format") != FORMAT:
        raise ValueError(f"its `format` is not {FORMAT!r}")
    if data.get("version") not in range(1, FORMAT_VERSION + 1):
        found = data.get("version")
        raise ValueError(f"it has version {found!r}, and this reads up to {FORMAT_VERSION}")
    profile, bodies = _from_entries(data), data.get("bodies", {})
    if not isinstance(bodies, dict) or not all(isinstance(each, dict) for each in bodies.values()):
        raise ValueError("its `bodies` must map names to mappings")
    profile.bodies = {name: _from_entries(each) for name, each in bodies.items()}
    if "fingerprint" in data:
        entry = data["fingerprint"]
        if not isinstance(entry, dict) or entry.keys() != {*Fingerprint._fields}:
            raise ValueError(f"its `fingerprint` needs the keys {', '.join(Fingerprint._fields)}")
        _strings(entry["numbers"], "the `numbers` of its `fingerprint`")
        profile.fingerprint = Fingerprint(**entry)
    return profile


def _from_entries(data: dict[str, Any]) -> Profile:
    data = {"attenuations": {}} | data
    for key in ("tensors", "factors", "attenuations", "means"):
        if not isinstance(data.get(key), dict):
            raise ValueError(f"it has no mapping `{key}`")
    profile = Profile(
        {name: _histogram(name, entry) for name, entry in data["tensors"].items()},
        _vectors(data, "factors", 1 / _LARGEST_FACTOR, _LARGEST_FACTOR),
        _vectors(data, "means", -_LARGEST, _LARGEST),
    )
    profile.attenuations = _vectors(data, "attenuations", 1, _LARGEST_FACTOR)
    profile.floats = _strings(data.get("floats", []), "`floats`")
    return profile


def _strings(entry: Any, what: str) -> list[str]:
    if not isinstance(entry, list) or not all(isinstance(each, str) for each in entry):
        raise ValueError(f"{what} must be a list of strings")
    return entry


def _histogram(name: str, entry: Any) -> Histogram:
    try:
        found = Histogram(
            float(entry["low"]), float(entry["high"]), np.array(entry["counts"], float)
        )
    except (KeyError, OverflowError, TypeError, ValueError):
        raise ValueError(f"tensor {name!r} needs the numbers `low`, `high` and `counts`") from None
    if not -_LARGEST <= found.low <= found.high <= _LARGEST:
        raise ValueError(f"tensor {name!r} needs a finite float32 range from `low` up to `high`")
    if not _is_vector_within(found.counts, 0, _LARGEST) or not found.counts.any():
        raise ValueError(f"tensor {name!r} needs a list of `counts`, none negative and not all 0")
    return found


def _vectors(data: dict[str, Any], key: str, least: float, greatest: float) -> dict[str, Array]:
    found = {}
    for name, entry in data[key].items():
        try:
            found[name] = np.array(entry, float)
            is_valid = _is_vector_within(found[name], least, greatest)
        except (OverflowError, TypeError, ValueError):
            is_valid = False
        if not is_valid:
            raise ValueError(
                f"the {key} of {name!r} are no list of numbers from {least:.2g} to {greatest:.2g}"
            )
    return found


def _is_vector_within(array: Array, least: float, greatest: float) -> bool:
    return array.ndim == 1 and bool(((array >= least) & (array <= greatest)).all())
