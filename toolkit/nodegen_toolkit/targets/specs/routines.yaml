# The op that the derived compiler puts in the place of the nodes that it gives to a device.
nodes:
  Routine:
    doc: >-
      One or several layers as the commands of a device, before they are linked. `commands` is JSON,
      and `constants` has the packed weights and tables. `types` is JSON too, with the dtype and the
      shape of each result. `summary` says how the layers are tiled.
    backend: any_device
    serialize: false
    fold: false
    inputs:
      commands: uint8[_]
      constants: uint8[_]
      tensors: {type: "_[*_]", variadic: true}
    members: &members
      device: string
      types: string
      summary: string
    results:
      values: {type: inferred, variadic: true}
    infer: nodegen_standard.kernels.routines.result_types

instrs:
  Routine:
    doc: Runs the commands of some layers on their device.
    backend: any_device
    operands:
      values: {kind: out, variadic: true}
      commands: in
      constants: in
      tensors: {kind: in, variadic: true}
    members: *members
    auto_irgen: Routine
