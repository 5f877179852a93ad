# A small int8 device, whose hardware is in ../hardware. The cycles follow from that design.
device: wren

params:
  LANES: 8                      # bytes in a word of the bus, and rows and columns of multipliers
  INPUTS: 1024                  # this and the next three are the depths of the memories
  WEIGHTS: 256
  BIASES: 64
  SUMS: 512
  QUEUE: 8                      # instructions that a unit holds
  LATENCY: 12                   # cycles that the host's memory takes to answer a read

memories:                       # each has one unit that writes it
  inputs: {entry: "int8[LANES]", depth: INPUTS}
  weights: {entry: "int8[LANES, LANES]", depth: WEIGHTS, doc: A row for each output.}
  biases: {entry: "int32[LANES]", depth: BIASES}
  sums: {entry: "int32[LANES]", depth: SUMS}

registers:                      # how StoreLevels turns sums into levels
  gain: int32
  places: uint8
  center: int8
  floor: int8

units:                          # a ring, in which each can send tokens to both of the others
  load:
    doc: Copies from the host's memory.
    signals: {store: signal_previous, compute: signal_next}
    awaits: {store: await_previous, compute: await_next}
    queue: QUEUE
    bus: memory
  compute:
    doc: Works on an entry a cycle.
    signals: {load: signal_previous, store: signal_next}
    awaits: {load: await_previous, store: await_next}
    queue: QUEUE
  store:
    doc: Copies sums to the host's memory.
    signals: {compute: signal_previous, load: signal_next}
    awaits: {compute: await_previous, load: await_next}
    queue: QUEUE
    bus: memory

formats:
  head:
    doc: What every instruction starts with.
    bits: 128
    pack: {opcode: 4, await_previous: 1, await_next: 1, signal_previous: 1, signal_next: 1}

  transfer:
    doc: A copy of rows of entries, which follow each other on the device.
    base: head
    pack:
      near: {width: "log2(max(INPUTS, WEIGHTS, BIASES, SUMS))", doc: The first entry on the device.}
      far: {width: 32 - log2(LANES), scale: LANES, doc: The first byte on the host.}
      stride: {width: 20, scale: LANES, doc: The bytes from one row to the next on the host.}
      rows: 10
      columns: {width: 10, offset: 1, doc: The entries in a row.}
      top: {width: 2, doc: Rows of pads before the first row.}
      bottom: 2
      left: {width: 2, doc: Pads before each row.}
      right: 2
      fill: {width: 8, type: signed, doc: The value of each byte of a pad.}

  nest:
    doc: Two loops over entries of `sums`, around one over the terms of each.
    base: head
    pack:
      accumulate: {width: 1, doc: Starts from the sums that are there.}
      rows: 8
      columns: {width: 8, offset: 1}
      terms: {width: 8, offset: 1}
      dest: {width: log2(SUMS), doc: The first entry of `sums`.}
      dest_row: {width: log2(SUMS), doc: What each row adds to `dest`.}
      dest_column: log2(SUMS)
      source: {width: log2(INPUTS), doc: The first entry of `inputs`.}
      source_row: log2(INPUTS)
      source_column: log2(INPUTS)
      source_term: log2(INPUTS)
      constant: {width: log2(WEIGHTS), doc: The first entry of `weights` or of `biases`.}
      constant_column: log2(WEIGHTS)
      zero: {width: 8, type: signed, doc: The zero point of the inputs.}

  scaling:
    base: head
    pack:
      multiplier: {width: 32, type: signed}
      shift: 6
      zero: {width: 8, type: signed, doc: The zero point of the levels.}
      least: {width: 8, type: signed, doc: "The least level, which makes a ReLU."}

instr_bases:
  transfer:
    format: transfer
    for: {y: rows, x: columns}
    let:
      here: near + y * columns + x
      there: far + y * stride

  load:
    base: transfer
    unit: load
    cycles: 2 + LATENCY + written_bytes / LANES

  store:
    base: transfer
    unit: store
    cycles: 5 + written_bytes / LANES

  nest:
    format: nest
    unit: compute
    for: {y: rows, x: columns}
    let:
      at: dest + y * dest_row + x * dest_column
      before: sums[at] if accumulate else 0
      vector: inputs[source + y * source_row + x * source_column + k * source_term]
    cycles: 3 + steps * terms

instrs:
  LoadInputs:
    doc: Loads rows of inputs, with pads around them.
    base: load
    fixed: {opcode: 1}
    for: {y: top + rows + bottom, x: left + columns + right}
    let:
      here: near + y * (left + columns + right) + x
      there: far + (y - top) * stride
      inside: 0 <= y - top < rows and 0 <= x - left < columns
      early: top * (left + columns + right) + left    # pads that need not wait for the bus
    does: inputs[here] = host(inputs, there)[x - left] if inside else fill
    cycles: 2 + max(LATENCY - early, 0) + steps

  LoadWeights:
    base: load
    fixed: {opcode: 2}
    does: weights[here] = host(weights, there)[x]

  LoadBiases:
    base: load
    fixed: {opcode: 3}
    does: biases[here] = host(biases, there)[x]

  AddBias:
    doc: Adds a bias to each column of sums, or starts them with it.
    base: nest
    fixed: {opcode: 4, terms: 1}
    does: sums[at] = before + biases[constant + x * constant_column]

  Multiply:
    doc: Adds up the products of blocks of weights and vectors of inputs.
    base: nest
    fixed: {opcode: 5}
    let:
      block: weights[constant + x * constant_column + k]
    does: sums[at] = before + sum(block @ (vector - zero) for k in range(terms))

  Maximum:
    doc: Finds the greatest of some inputs in each lane, as a pool does.
    base: nest
    fixed: {opcode: 6}
    let:
      greatest: max(vector for k in range(terms))
    does: sums[at] = maximum(sums[at], greatest) if accumulate else greatest

  SetScale:
    format: scaling
    unit: store
    fixed: {opcode: 7}
    require: [shift <= 62]
    sets: {gain: multiplier, places: shift, center: zero, floor: least}
    cycles: 2

  StoreLevels:
    doc: Requantizes sums to int8 on their way to the host.
    base: store
    fixed: {opcode: 8}
    let:
      level: requantize_fixed(sums[here], gain, places, cast(center, int8))
    does: host(inputs, there)[x] = maximum(level, floor)

  StoreSums:
    base: store
    fixed: {opcode: 9}
    does: host(sums, there)[x] = sums[here]

  Finish:
    doc: Tells the host that the segment has ended.
    format: head
    unit: store
    fixed: {opcode: 15}
    cycles: 2

launch:
  ends_with: Finish
