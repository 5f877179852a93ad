"""One random node: its opset, element types, values and attributes, within ONNX's schema."""

import random

import ml_dtypes
import numpy as np
from onnx import TensorProto, defs

from nodegen_runtime.tensor import FLOAT, NARROW, is_real
from nodegen_toolkit.onnx.schemas import NEWEST_OPSET, OLDEST_OPSET
from nodegen_toolkit.onnx.tensors import CODES

NAMES = {code: name.lower() for name, code in TensorProto.DataType.items()}
DTYPES = {f"tensor({NAMES[code]})": dtype for dtype, code in CODES.items() if code in NAMES}
STYLES = ("plain", "ties", "offset", "large", "tiny", "special")


def opsets_of(op):
    """One opset for each of the op's definitions."""
    opsets = range(OLDEST_OPSET, NEWEST_OPSET + 1)
    schemas = [defs.get_schema(op, opset) for opset in opsets if defs.has(op, opset)]
    return sorted(
        {max(each.since_version, OLDEST_OPSET) for each in schemas if not each.deprecated}
    )


class Case(random.Random):
    """A recipe fills in `inputs`, by the schema's names, and `attributes`."""

    def __init__(self, name):
        """`name` is the op and a seed, as in `Add-7`."""
        super().__init__(name)
        self.name, self.op = name, name.partition("-")[0]
        self.opset = self.choice(opsets_of(self.op))
        self.schema = defs.get_schema(self.op, self.opset)
        self.formals = {formal.name: formal for formal in self.schema.inputs}
        self.numbers = np.random.default_rng(self.getrandbits(64))
        self.style, self.feeds_all = self.choice(STYLES), self.flip()
        self.inputs, self.further, self.attributes, self.outputs = {}, [], {}, 1
        self.types = {
            each.type_param_str: self.choice(allowed)
            for each in self.schema.type_constraints
            if (allowed := [DTYPES[t] for t in sorted(each.allowed_type_strs) if t in DTYPES])
        }

    def __str__(self):
        inputs = "".join(f"\n  {each!r}" for each in self.arrays)
        return f"{self.name}, opset {self.opset}, {self.style}, {self.attributes}{inputs}"

    @property
    def arrays(self):
        """The inputs by position. One that is left out is None."""
        found = [self.inputs.get(name) for name in self.formals] + self.further
        while found[-1] is None:
            found.pop()
        return found

    def flip(self, chance=0.5):
        return self.random() < chance

    def shape(self, lowest_rank=0, highest_rank=3, *, empty=False):
        sizes = [1, 2, 2, 3, 3, 4, 5] + [0] * (empty and self.flip(0.3))
        return self.choices(sizes, k=self.randint(lowest_rank, highest_rank))

    def part_of(self, shape):
        """A shape that broadcasts to this one."""
        return [size if self.flip(0.7) else 1 for size in shape[self.randint(0, len(shape)) :]]

    def axis(self, rank):
        return self.randrange(-rank if self.opset >= 11 else 0, rank)

    def axes(self, rank, least=0):
        axes = self.sample(range(rank), self.randint(least, rank))
        return [axis - rank * (self.opset >= 11 and self.flip()) for axis in axes]

    def ints(self, count, low, high):
        return [self.randint(low, high) for _ in range(count)]

    def dtype(self, name):
        variable = self.formals[name].type_str
        return self.types[variable] if variable in self.types else DTYPES[variable]

    def tame(self, *styles):
        """Rule out styles for which the result depends on the order of the arithmetic."""
        if self.style in styles:
            self.style = "plain"

    def values(self, dtype, shape, style=None):
        style = style or self.style
        if dtype in FLOAT:
            return np.asarray(self._floats(ml_dtypes.finfo(dtype), shape, style)).astype(dtype)
        if dtype in NARROW:
            return self._levels(dtype, shape, style)
        if dtype.kind == "b":
            return np.asarray(self.numbers.random(shape) < 0.5)
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        if style == "special":
            ends = np.array([low, low + 1, high - 1, high, 0, 1, max(low, -1)], dtype)
            return np.asarray(self.numbers.choice(ends, shape))
        bounds = {"large": (low, high), "offset": (high // 2, high // 2 + 9)}
        return self.numbers.integers(*bounds.get(style, (max(low, -5), 5)), shape, dtype, True)

    def _levels(self, dtype, shape, style):
        """Any of a narrow type's numbers. Only the special style has those that are not finite."""
        limits = ml_dtypes.finfo(dtype) if is_real(dtype) else ml_dtypes.iinfo(dtype)
        every = np.arange(1 << limits.bits, dtype=np.uint8).view(dtype)
        with np.errstate(all="ignore"):
            kept = every if style == "special" else every[np.isfinite(every.astype(float))]
        return np.asarray(kept[self.numbers.integers(len(kept), size=shape)])

    def _floats(self, limits, shape, style):
        plain, top = self.numbers.normal(size=shape) * 2, float(limits.max)
        if style == "special":
            ends = [0.0, -0.0, 1, -1, np.inf, -np.inf, np.nan, top, -top, float(limits.tiny)]
            is_end = self.numbers.random(shape) < 0.4
            return np.where(is_end, self.numbers.choice(ends, shape), plain)
        if style == "ties":
            return np.rint(plain) / 2
        if style == "offset":
            return plain + 1000
        size = min(top / 64, 1e15) ** self.uniform(0.3, 1)
        return plain * {"large": size, "tiny": 1 / size}.get(style, 1)

    def tensor(self, name, shape, style=None):
        """Draw an input, given by name or position."""
        name = name if isinstance(name, str) else list(self.formals)[name]
        self.inputs[name] = self.values(self.dtype(name), shape, style)
        return self.inputs[name]

    def maybe(self, name, shape, style=None):
        """Draw an input, or leave it out if this opset allows that or lacks it."""
        if name in self.formals and (self._is_required(name) or self.flip()):
            self.tensor(name, shape, style)

    def give(self, name, value):
        """Set what this opset has as an input or as an attribute, if it has it."""
        if name in self.formals:
            self.inputs[name] = np.asarray(value).astype(self.dtype(name))
        elif name in self.schema.attributes:
            self.attributes[name] = value

    def option(self, name, *choices, default=None):
        """Give one of the choices, or leave an optional one out. Returns what holds."""
        is_known = name in self.formals or name in self.schema.attributes
        if not is_known or (not self._is_required(name) and self.flip(0.3)):
            return default
        self.give(name, value := self.choice(choices))
        return value

    def _is_required(self, name):
        if name in self.formals:
            return self.formals[name].option != defs.OpSchema.FormalParameterOption.Optional
        return self.schema.attributes[name].required
