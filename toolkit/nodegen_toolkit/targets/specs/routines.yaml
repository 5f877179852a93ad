# The op that the derived compiler puts in the place of the nodes that it gives to a device.
nodes:
  Routine:
    doc: >-
      A layer as the commands of a device, before they are linked. `commands` is JSON, and
      `constants` has the packed weights and tables. `op` is the kind of the layer's main node,
      and `summary` says how it is tiled.
    backend: any_device
    serialize: false
    fold: false
    inputs:
      commands: uint8[_]
      constants: uint8[_]
      tensors: {type: "_[*_]", variadic: true}
    members: &members
      device: string
      op: string
      dtype: dtype
      shape: dims
      summary: string
    results:
      result: dtype[*shape]

instrs:
  Routine:
    doc: Runs the commands of a layer on its device.
    backend: any_device
    operands:
      result: out
      commands: in
      constants: in
      tensors: {kind: in, variadic: true}
    members: *members
    auto_irgen: Routine
