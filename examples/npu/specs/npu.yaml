# A made-up accelerator for int8 networks. Its units interlock, and its addresses count bytes.
# Its cycles, its energies in picojoules and its area are made up too, and describe no real chip.
device: npu

params:
  SRAM: 262144                  # bytes
  LANES: 32                     # the matrix unit has LANES by LANES multipliers
  BUS: 16                       # bytes a cycle

area: 0.2 + 0.0006 * LANES * LANES + 0.004 * SRAM / 1024 + 0.012 * BUS      # square millimetres

host: {read_energy: 20, write_energy: 22, cycle_energy: 10}

memories:
  sram:
    doc: All that the matrix and vector units can reach.
    bytes: SRAM
    alignment: 16
    read_energy: 0.2 + SRAM / 524288
    write_energy: 0.25 + SRAM / 524288

units:
  dma: Moves bytes between the host's memory and the SRAM.
  matrix: Multiplies bytes, and adds the products up.
  vector: Works on LANES elements a cycle.

formats:
  common:
    bits: 192
    fields:
      opcode: 0..3
      dest: {bits: 4..17, scale: 16}
  transfer:
    bits: 192
    fields:
      opcode: 0..3
      near: {bits: 4..17, scale: 16, doc: "In the SRAM, where the bytes are packed."}
      far: {bits: 32..63, doc: In the host's memory.}
      planes: 64..82
      rows: 83..101
      run: {bits: 102..120, doc: The bytes of a row.}
      plane_stride: 128..159
      row_stride: 160..191
  window:
    base: common
    fields:
      input: {bits: 18..31, scale: 16}
      filter: {bits: 32..45, scale: 16}
      accumulate: 46
      zero: {bits: 48..55, type: signed}
      down: {bits: 56..59, offset: 1}
      across: {bits: 60..63, offset: 1}
      rows: 64..79
      columns: 80..95
      outputs: 96..111
      height: 112..127
      width: 128..143
      depth: 144..159
      kernel_height: 160..167
      kernel_width: 168..175
      top: 176..183
      left: 184..191
  vectors:
    base: common
    fields:
      first: {bits: 18..31, scale: 16}
      second: {bits: 32..45, scale: 16}
      zero: {bits: 64..71, type: signed}
  scaling:
    base: vectors
    fields:
      scale: {bits: 46..59, scale: 16}
      pixels: 96..111
      channels: 112..127
  adding:
    base: vectors
    fields:
      length: 46..63
      first_zero: {bits: 72..79, type: signed}
      second_zero: {bits: 80..87, type: signed}
      scale: {bits: 96..127, type: float}
      first_scale: {bits: 128..159, type: float}
      second_scale: {bits: 160..191, type: float}

instr_bases:
  transfer:
    format: transfer
    unit: dma
    for: {p: planes, r: rows, i: run}
    let:
      here: (p * rows + r) * run + i
      there: p * plane_stride + r * row_stride + i
    cycles: 32 + planes * rows * ceil(run / BUS)

  by_element:
    unit: vector
    cycles: 16 + steps / LANES
    energy: 1.5 * steps

  scaling:
    base: by_element
    format: scaling
    for: {p: pixels, c: channels}
    let:
      at: p * channels + c
      bias: sram(int32, second)[c]

instrs:
  Load:
    doc: Gathers planes of rows of bytes into the SRAM.
    base: transfer
    fixed: {opcode: 1}
    does: sram(uint8, near)[here] = host(uint8, far)[there]

  Store:
    doc: Scatters bytes from the SRAM. What lies between the rows stays as it is.
    base: transfer
    fixed: {opcode: 2}
    does: host(uint8, far)[there] = sram(uint8, near)[here]

  Convolve:
    doc: Sums the products of windows, less their zero point, with filters. Pads count as nothing.
    format: window
    unit: matrix
    fixed: {opcode: 3}
    for: {y: rows, x: columns, o: outputs}
    let:
      v: y * down + r - top
      h: x * across + s - left
      at: (y * columns + x) * outputs + o
      pixel: sram(int8, input)[(v * width + h) * depth + c] - zero
      weight: sram(int8, filter)[((o * kernel_height + r) * kernel_width + s) * depth + c]
      total: >-
        sum(
          pixel * weight if 0 <= v < height and 0 <= h < width else 0
          for r in range(kernel_height) for s in range(kernel_width) for c in range(depth)
        )
      row_steps: ceil(kernel_width * depth / LANES) * ceil(outputs / LANES)
    does: sram(int32, dest)[at] = (sram(int32, dest)[at] if accumulate else 0) + total
    cycles: 64 + rows * columns * kernel_height * row_steps
    energy: 0.2 * LANES * LANES * rows * columns * kernel_height * row_steps    # idle lanes too

  AddBias:
    doc: Adds a number to the sums of each channel.
    base: scaling
    fixed: {opcode: 4}
    does: sram(int32, dest)[at] += bias

  Rescale:
    doc: Adds a bias to sums, and requantizes them with a scale for each channel.
    base: scaling
    fixed: {opcode: 5}
    let:
      biased: sram(int32, first)[at] + bias
    does: sram(int8, dest)[at] = requantize(biased, sram(float32, scale)[c], cast(zero, int8))

  AddLevels:
    doc: Adds two quantized vectors, each with its own scale and zero point.
    base: by_element
    format: adding
    fixed: {opcode: 6}
    for: {i: length}
    does: >-
      sram(int8, dest)[i] = quantized_add(
        sram(int8, first)[i], first_scale, cast(first_zero, int8),
        sram(int8, second)[i], second_scale, cast(second_zero, int8), scale, cast(zero, int8)
      )
