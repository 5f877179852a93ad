"""What a caller can choose, checked."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import TypeAlias

from nodegen_runtime import NodegenError

METHODS = ("range", "percentile", "error")
SCHEMES = ("asymmetric", "symmetric", "power_of_two")

Progress: TypeAlias = Callable[[str, int, int], object]
"""Is told what is being done, how many of its steps are over, and how many there are."""


class QuantizationError(NodegenError):
    """Raised when the samples, the profile or an option does not suit the function."""


@dataclass(frozen=True)
class Options:
    method: str
    percentile: float
    scheme: str
    per_channel: bool
    weights_only: int | None
    block_size: int

    def __post_init__(self) -> None:
        self._expect("method", self.method in METHODS, " or ".join(map(repr, METHODS)))
        self._expect("scheme", self.scheme in SCHEMES, " or ".join(map(repr, SCHEMES)))
        is_share = isinstance(self.percentile, Real) and 50 < self.percentile <= 100
        self._expect("percentile", is_share, "a number above 50 and up to 100")
        self._expect("per_channel", self.per_channel in (True, False), "True or False")
        self._expect("weights_only", self.weights_only in (None, 4, 8), "None, 8 or 4")
        is_size = isinstance(self.block_size, Integral) and 1 < self.block_size <= 1 << 20
        self._expect("block_size", is_size, "an integer from 2 to 2 ** 20")

    def _expect(self, name: str, holds: bool, expected: str) -> None:
        if not holds:
            raise QuantizationError(f"{name}: expected {expected}, found {getattr(self, name)!r}")
