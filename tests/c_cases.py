"""Graphs with many results, to check on the C backend against the unoptimized interpreter."""

import platform

import numpy as np

import nodegen_runtime as rt
from helpers import new_builder
from nodegen_runtime.execution.hooks import Poison
from nodegen_runtime.tensor import as_dtype
from nodegen_toolkit.c_backend.toolchain import find_toolchain

IS_X86 = platform.machine() == "x86_64"


def without(feature):
    """The compiler that leaves out an x86 feature, or the default one if the processor lacks it."""
    # Some releases of Clang write no underscore within the name.
    macros = [f"__{feature.upper().replace('-', joint)}__" for joint in ("_", "")]
    return f"cc -mno-{feature}" if find_toolchain("cc").has(*macros) else None


NARROW = [*filter(None, [without("avx512f")])]
WIDTHS = [None, *NARROW, *filter(None, [without("avx")])]
"""Compilers for each width of vector that this processor has."""
WITHOUT_MATRIX_UNIT = without("amx-int8")


class Cases:
    """Many results in one program, since each program costs a run of the compiler."""

    def __init__(self, seed=0):
        self.g, self.feeds, self.random = new_builder(), {}, np.random.default_rng(seed)
        self._shares, self._scales = {}, {}

    def feed(self, array):
        name = f"in{len(self.feeds)}"
        self.feeds[name] = array
        return self.g.placeholder(name, array.dtype, array.shape)

    def numbers(self, shape, dtype="float32"):
        """Normal floats, or integers from the whole range, with more than a few at its ends."""
        dtype = as_dtype(dtype)
        if "float" in dtype.name:
            return np.asarray(self.random.standard_normal(shape, np.float32)).astype(dtype)
        low, high = int(rt.opdef.dtype_min(dtype)), int(rt.opdef.dtype_max(dtype))
        wide = np.uint64 if low == 0 else np.int64
        drawn = self.random.integers(low, high, shape, wide, endpoint=True)
        ends = self.random.choice(np.array([low, high], wide), shape)
        return np.where(self.random.random(shape) < 0.3, ends, drawn).astype(dtype)

    def input(self, *shape, dtype="float32"):
        return self.feed(self.numbers(shape, dtype))

    def weights(self, *shape, dtype="float32"):
        return self.g.constant("w", self.numbers(shape, dtype))

    def size(self, most):
        return int(np.exp(self.random.uniform(0, np.log(most + 1))))

    def coin(self):
        return bool(self.random.integers(2))

    def choice(self, *options):
        return options[self.random.integers(len(options))]

    def save(self, *values, share=None, scale=None):
        """`share` overrides that of `check`. `scale` is an array to take it of, by elements."""
        for value in values:
            name = f"out{len(self.g.function.effects)}"
            self._shares[name], self._scales[name] = share, scale
            self.g.save(name, value)

    def check(self, backend, *, rtol=0, share=2e-5, optimize=True):
        program = rt.compile(self.g.function, backend, optimize)
        self.compare(program.run(self.feeds, hook=Poison(program.ir)), rtol=rtol, share=share)
        return program

    def compare(self, found, *, rtol=0, share=2e-5):
        """`share` is the error allowed in floats, as a part of the largest finite result."""
        expected = rt.compile(self.g.function, optimize=False).run(self.feeds)
        for save in self.g.function.effects:
            name = save.output.node.name
            array, where = expected[name], f"{name}: {save.input.node}"
            if "float" not in array.dtype.name:
                np.testing.assert_array_equal(found[name], array, err_msg=where)
                continue
            with np.errstate(invalid="ignore"):
                array, ours = array.astype(float), found[name].astype(float)
            if (scale := self._scales[name]) is not None:
                scale = np.where(scale > 0, scale, 1e-30)
                array, ours = array / scale, ours / scale
            largest = 1 if scale is not None else np.abs(array[np.isfinite(array)]).max(initial=0)
            allowed = largest * (share if self._shares[name] is None else self._shares[name])
            np.testing.assert_allclose(ours, array, rtol, allowed + 3e-45, err_msg=where)


def in_c(program):
    return [inst.kind for inst in program.ir.body if program.executor.engine(inst) == "c"]


def in_numpy(program):
    return {inst.kind for inst in program.ir.body if program.executor.engine(inst) == "numpy"}
