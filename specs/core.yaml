# What the other families build on, and the kinds that the runtime's core defines by hand.
extends: []

backends:
  c: nodegen_toolkit.c_backend.CBackend

builder_methods:
  gradients: nodegen_standard.training.gradients
  size_as_value: nodegen_standard.rewrites.shape.size_as_value
  unbroadcast: nodegen_standard.rewrites.shape.unbroadcast

bases:
  unary:
    types: {T: float}
    inputs:
      input: T[*shape]
    results:
      result: T[*shape]
  binary:
    types: {T: float}
    inputs:
      lhs: T[*shape]
      rhs: T[*shape]
    results:
      result: T[*shape]

nodes:
  Constant: {handwritten: nodegen_runtime.graph.storage.ConstantNode}
  Placeholder: {handwritten: nodegen_runtime.graph.storage.PlaceholderNode}
  Save: {handwritten: nodegen_runtime.graph.storage.SaveNode}

instrs:
  AllocActivation: {handwritten: nodegen_runtime.ir.memory.AllocActivationInst}
  DeallocActivation: {handwritten: nodegen_runtime.ir.memory.DeallocActivationInst}
  TensorView: {handwritten: nodegen_runtime.ir.memory.TensorViewInst}
  Copy: {handwritten: nodegen_runtime.ir.memory.CopyInst}

values:
  WeightVar: nodegen_runtime.ir.instruction.WeightVar
  Activation: nodegen_runtime.ir.instruction.Activation
  View: nodegen_runtime.ir.instruction.View
