"""A small accelerator with two memories, which tests in several folders generate."""

from importlib import import_module

import numpy as np

import nodegen_runtime as rt

SPEC = """
backends: {small: KERNELS.Small}
memories:
  sram: {bytes: 1024, alignment: 16}
  bank: {bytes: 256}
units: {dma: Copies., alu: Computes.}
formats:
  short:
    bits: 48
    fields:
      opcode: 0..3
      dest: {bits: 4..11, scale: 8}
      src: {bits: 12..19, scale: 8}
      rhs: {bits: 20..27, scale: 8}
      size: 28..39
  long:
    base: short
    bits: 80
    fields: {far: 48..79}
instr_bases:
  move:
    {backend: small, transfer: true, kernel: KERNELS.copy, unit: dma, cycles: src.nbytes,
     encoding: {format: long}}
  work:
    backend: small
    operands: {dest: {kind: out, memory: sram}}
    unit: alu
    cycles: 10 * dest.size
instrs:
  Load:
    base: move
    operands: {dest: {kind: out, memory: sram}, src: in}
    encoding: {opcode: 1, operands: {dest: "bytes[size]", src: {type: "bytes[size]", address: far}}}
  Store:
    base: move
    operands: {dest: out, src: {kind: in, memory: sram}}
    encoding: {opcode: 2, operands: {dest: {type: "bytes[size]", address: far}, src: "bytes[size]"}}
  Negate:
    base: work
    auto_irgen: Neg
    operands: {src: {kind: in, memory: sram}}
    in_place: {dest: src}
    kernel: KERNELS.negate
    encoding: {format: short, opcode: 3, operands: {dest: "float32[size]", src: "float32[size]"}}
  Times:
    base: work
    auto_irgen: Mul
    operands: {lhs: {kind: in, memory: sram}, rhs: {kind: in, memory: sram}}
    kernel: KERNELS.times
    encoding:
      format: short
      opcode: 4
      operands:
        {dest: "float32[size]", lhs: {type: "float32[size]", address: src}, rhs: "float32[size]"}
  Doubled:
    operands:
      dest: {kind: out, memory: bank}
      src: {kind: in, memory: [sram, bank]}
      work: {kind: scratch, bytes: src.nbytes, memory: bank}
    in_place: {dest: src}
    kernel: KERNELS.doubled
  Churn:
    side_effects: true
    operands: {dest: {kind: scratch, bytes: 4, memory: sram}}
    kernel: KERNELS.churn
    encoding: {format: short, opcode: 5, operands: {dest: "bytes[size]"}}
  Halve:
    auto_irgen: Halved
    operands: {dest: {kind: out, memory: sram}, src: {kind: in, memory: sram}}
    element: dest[*i] = src[*i] / 2
nodes:
  Halved: {base: unary}
irgen:
  SoftPlus: {small: KERNELS.never}
supports:
  Neg: {small: [input.dtype == float32, input.size <= 32]}
  Mul: {small: [result.dtype == float32 and result.size <= 32, lhs.shape == rhs.shape]}
  SoftPlus: {small: input.ndim > 9}
"""
KERNELS = """
from nodegen_toolkit.targets import Accelerator

class Small(Accelerator):
    name = "small"

def copy(dest, src):
    dest[...] = src

def negate(dest, src):
    dest[...] = -src

def times(dest, lhs, rhs):
    dest[...] = lhs * rhs

def doubled(dest, src, work):
    work.view(src.dtype)[...] = src.ravel()
    dest[...] = 2 * work.view(src.dtype).reshape(src.shape)

def churn(dest):
    dest[...] = 255

def never(irgen, builder, node):
    raise AssertionError(node)
"""
VECTOR = rt.TensorType("float32", [4])
X = np.float32([1, -2, 3, 0.5])


def generate(make_pack, name):
    """The package, with its `isa`. Each test module gives it another name."""
    package = make_pack(name, SPEC.replace("KERNELS", f"{name}_kernels"), KERNELS)
    import_module(f"{package}.isa")
    return import_module(package)


def finished(builder):
    """The builder's IR, with each activation freed at the end."""
    for inst in builder.ir.instructions:
        if isinstance(inst, rt.AllocActivationInst):
            builder.create_dealloc_activation(inst.buffer)
    return builder.ir


def read_hex(path):
    """The bytes of a `$readmemh` file, by address."""
    found, address = {}, 0
    for word in path.read_text().split():
        if word.startswith("@"):
            address = int(word[1:], 16)
        else:
            found[address], address = int(word, 16), address + 1
    return found
