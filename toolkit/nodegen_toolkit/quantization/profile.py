"""What calibration finds out about a function, and the file that holds it."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import nodegen_runtime as rt
from nodegen_runtime.opdef import Array
from nodegen_toolkit.files import read_limited, replacing
from nodegen_toolkit.quantization.options import QuantizationError

FORMAT, FORMAT_VERSION = "nodegen profile", 1
MAX_FILE_BYTES = 256 << 20


class Histogram(NamedTuple):
    """How many elements fell in each of some equal bins from the least to the greatest."""

    low: float
    high: float
    counts: Array


class Profile:
    """What `calibrate` measured. It serves every choice of options for that function."""

    def __init__(
        self, histograms: dict[str, Histogram], factors: dict[str, Array], means: dict[str, Array]
    ) -> None:
        """Each is by the names of tensors. The last two have a number for each channel."""
        self.histograms, self.factors, self.means = histograms, factors, means

    @property
    def ranges(self) -> dict[str, tuple[float, float]]:
        """The least and the greatest element of each tensor, by its name."""
        return {name: (each.low, each.high) for name, each in self.histograms.items()}

    def histogram_of(self, value: rt.Value) -> Histogram:
        if value.name not in self.histograms:
            raise QuantizationError(
                f"the profile has no tensor {value.name!r}, so it is not one of this function"
            )
        return self.histograms[value.name]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write it as JSON. An earlier file stays until the new one is whole."""
        tensors = {
            name: {"low": low, "high": high, "counts": counts.tolist()}
            for name, (low, high, counts) in self.histograms.items()
        }
        data = {"format": FORMAT, "version": FORMAT_VERSION, "tensors": tensors}
        for key, vectors in (("factors", self.factors), ("means", self.means)):
            data[key] = {name: vector.tolist() for name, vector in vectors.items()}
        try:
            with replacing(Path(path)) as file:
                file.write(json.dumps(data, separators=(",", ":")).encode())
        except OSError as error:
            raise rt.ModelError(f"{path}: {error.strerror}") from None

    @staticmethod
    def load(path: str | os.PathLike[str]) -> Profile:
        """Read what `save` wrote. Raises ModelError."""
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


def _parsed(data: Any) -> Profile:
    if not isinstance(data, dict) or data.get("format") != FORMAT:
        raise ValueError(f"its `format` is not {FORMAT!r}")
    if data.get("version") != FORMAT_VERSION:
        raise ValueError(f"it has version {data.get('version')!r}, and this reads {FORMAT_VERSION}")
    for key in ("tensors", "factors", "means"):
        if not isinstance(data.get(key), dict):
            raise ValueError(f"it has no mapping `{key}`")
    return Profile(
        {name: _histogram(name, entry) for name, entry in data["tensors"].items()},
        _vectors(data, "factors", are_positive=True),
        _vectors(data, "means", are_positive=False),
    )


def _histogram(name: str, entry: Any) -> Histogram:
    try:
        found = Histogram(
            float(entry["low"]), float(entry["high"]), np.array(entry["counts"], float)
        )
    except (KeyError, OverflowError, TypeError, ValueError):
        raise ValueError(f"tensor {name!r} needs the numbers `low`, `high` and `counts`") from None
    if not (np.isfinite(found.high - found.low) and found.low <= found.high):
        raise ValueError(f"tensor {name!r} needs a finite range from `low` up to `high`")
    counts = found.counts
    if counts.ndim != 1 or not (counts >= 0).all() or not 0 < counts.sum() < np.inf:
        raise ValueError(f"tensor {name!r} needs a list of `counts`, none negative and not all 0")
    return found


def _vectors(data: dict[str, Any], key: str, *, are_positive: bool) -> dict[str, Array]:
    found = {}
    for name, entry in data[key].items():
        try:
            vector = found[name] = np.array(entry, float)
        except (OverflowError, TypeError, ValueError):
            vector = np.array(np.nan)
        if (
            vector.ndim != 1
            or not np.isfinite(vector).all()
            or (are_positive and (vector <= 0).any())
        ):
            numbers = "positive numbers" if are_positive else "finite numbers"
            raise ValueError(f"the {key} of {name!r} are no list of {numbers}")
    return found
