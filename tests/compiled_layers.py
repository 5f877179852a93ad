"""Builds small layers, and checks what the derived compiler makes of them."""

from importlib import import_module

import numpy as np

import nodegen_runtime as rt
from helpers import new_builder
from nodegen_ops import GraphBuilder
from nodegen_toolkit import targets


def numbers(*shape, dtype="int8", seed=0):
    """Any integers of a type, or whole floats so small that their sums are exact."""
    is_float = np.dtype(dtype).kind == "f"
    low, high = (-8, 8) if is_float else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return np.random.default_rng([seed, *shape]).integers(low, high + 1, shape).astype(dtype)


def graph(build, *arrays, builder=GraphBuilder):
    """The function that saves `build(g, *placeholders)` as y, and its feeds."""
    g, feeds = new_builder(builder), {f"x{number}": each for number, each in enumerate(arrays)}
    g.save("y", build(g, *(g.placeholder(name, e.dtype, e.shape) for name, e in feeds.items())))
    return g.function, feeds


def constant(g, value, dtype):
    return g.constant("c", np.array(value, dtype))


def product(g, x, w, zeros=(0, 0)):
    if x.dtype == "float32":
        return g.matmul(x, w)
    rows, columns = [zeros[0]] * x.shape[-2], np.broadcast_to(zeros[1], w.shape[-1])
    return g.matmul_integer(x, w, constant(g, rows, x.dtype), constant(g, columns, w.dtype))


def convolution(g, x, w, zero=0, **members):
    w = g.constant("w", w)
    if x.dtype == "float32":
        return g.convolution(x, w, **members)
    zeros = constant(g, zero, x.dtype), constant(g, [0] * w.shape[0], w.dtype)
    return g.convolution_integer(x, w, *zeros, **members)


def shifted(g, sums):
    level = g.bitwise_right_shift(sums, constant(g, 10, "int32"))
    level = g.minimum(g.maximum(level, constant(g, -128, "int32")), constant(g, 127, "int32"))
    return g.convert_to(level, "int8")


def requantized(g, sums, zero=0):
    return g.requantize(sums, constant(g, 0.0007, "float32"), constant(g, zero, "int8"))


def attached(function, package):
    """The name of a pack's device, once the function has the pack."""
    function.attach(import_module(package).OPSET)
    return import_module(f"{package}.isa").ISA.device.name


def compiled(package, function, feeds, **options):
    """The program for a device, after a check of its bytes against the unoptimized interpreter."""
    expected = rt.compile(function, optimize=False).run(feeds)
    program = rt.compile(function, attached(function, package), **options)
    for name, found in targets.assemble(program).run(feeds).items():
        np.testing.assert_array_equal(found, expected[name], strict=True)
    return program


def routines(program):
    return [inst for inst in program.ir.body if inst.kind == "Routine"]


def host_work(program):
    """The kinds of the host's instructions, but for those that only move elements."""
    moves = {"Routine", "Transpose", "Copy", "Splat", "InsertTensor", "ExtractTensor", "Slice"}
    return [
        inst.kind for inst in program.ir.body if inst.kind not in moves | {"Broadcast", "Gather"}
    ]


def decoded(program):
    binary = targets.assemble(program)
    return list(binary.isa.decode(binary.code))
