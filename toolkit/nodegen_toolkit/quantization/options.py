"""What a caller can choose, checked, and what a target's instructions choose for it."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Literal, TypeAlias

from nodegen_runtime import NodegenError
from nodegen_runtime.tensor import DType, as_dtype

METHODS = ("headroom", "range", "percentile", "error")
SCHEMES = ("asymmetric", "symmetric", "power_of_two")
ROUNDINGS = ("output", "nearest")
INT8, UINT8 = as_dtype("int8"), as_dtype("uint8")

Progress: TypeAlias = Callable[[str, int, int], object]
"""Is told what is being done, how many of its steps are over, and how many there are."""
Rescaling: TypeAlias = Literal["float", "fixed", "shift"]
Adding: TypeAlias = Literal["float", "parts", "shift"]


def silent(task: str, done: int, total: int) -> None:
    """The `Progress` of a caller who gave none."""


class QuantizationError(NodegenError):
    """Raised when the samples, the profile or an option does not suit the function."""


@dataclass(frozen=True)
class Arithmetic:
    """How a target computes with levels. The defaults are what ONNX runtimes do fastest."""

    activations: DType = UINT8
    weights: DType = INT8
    rescaling: Rescaling = "float"
    """How sums become levels: by a float, by an integer multiplier and a shift, or by a shift."""
    adding: Adding = "float"
    """How two tensors are added: as floats, each requantized first, or each shifted first."""
    gives_sums: bool = True
    """Whether a product's result can leave the target without being rounded to levels."""
    is_device: bool = False

    @property
    def is_standard(self) -> bool:
        """Whether `Quantize` and `Dequantize` nodes around float ops say what it computes."""
        return self.rescaling == self.adding == "float"


@dataclass(frozen=True)
class Options:
    method: str
    percentile: float
    scheme: str
    per_channel: bool
    weights_only: int | None
    block_size: int
    rounding: str
    max_error: float | None
    arithmetic: Arithmetic

    def __post_init__(self) -> None:
        for name, words in (("method", METHODS), ("scheme", SCHEMES), ("rounding", ROUNDINGS)):
            self._expect(name, getattr(self, name) in words, " or ".join(map(repr, words)))
        is_share = isinstance(self.percentile, Real) and 50 < self.percentile <= 100
        self._expect("percentile", is_share, "a number above 50 and up to 100")
        self._expect("per_channel", self.per_channel in (True, False), "True or False")
        self._expect("weights_only", self.weights_only in (None, 4, 8), "None, 8 or 4")
        is_size = isinstance(self.block_size, Integral) and 1 < self.block_size <= 1 << 20
        self._expect("block_size", is_size, "an integer from 2 to 2 ** 20")
        budget = self.max_error
        is_error = budget is None or (isinstance(budget, Real) and 0 < budget < 1)
        self._expect("max_error", is_error, "a number between 0 and 1, such as 0.02 for 2%")

    def _expect(self, name: str, holds: bool, expected: str) -> None:
        if not holds:
            raise QuantizationError(f"{name}: expected {expected}, found {getattr(self, name)!r}")
