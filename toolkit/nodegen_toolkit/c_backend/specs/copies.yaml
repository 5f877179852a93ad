# The instructions that only move or make elements.
kernels:
  Transpose: {c: nodegen_toolkit.c_backend.copies.transpose}
  ExtractTensor: {c: nodegen_toolkit.c_backend.copies.extract}
  InsertTensor: {c: nodegen_toolkit.c_backend.copies.insert}
  BitCast: {c: nodegen_toolkit.c_backend.copies.copy}
  Touch: {c: nodegen_toolkit.c_backend.copies.nothing}
