# The instructions that only move or make elements.
kernels:
  Transpose: {c: nodegen_toolkit.c_backend.planners.copies.transpose}
  ExtractTensor: {c: nodegen_toolkit.c_backend.planners.copies.extract}
  InsertTensor: {c: nodegen_toolkit.c_backend.planners.copies.insert}
  BitCast: {c: nodegen_toolkit.c_backend.planners.copies.copy}
  Touch: {c: nodegen_toolkit.c_backend.planners.copies.nothing}
  Lookup: {c: nodegen_toolkit.c_backend.planners.copies.lookup}
