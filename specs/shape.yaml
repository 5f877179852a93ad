functions:
  axis_index: nodegen_standard.functions.axis_index
  reshaped: nodegen_standard.functions.reshaped
  permuted: nodegen_standard.functions.permuted
  inverse_perm: nodegen_standard.functions.inverse_perm
  broadcasts_to: nodegen_standard.functions.broadcasts_to
  holds_number: nodegen_standard.functions.holds_number

nodes:
  Splat:
    doc: A tensor whose elements all equal `value`.
    members:
      shape: dims
      value: float
      dtype: {type: dtype, default: float32}
    results:
      result: dtype[*shape]
    require:
      - holds_number(dtype, value)
    element: result[*i] = value
    kernel: nodegen_standard.kernels.shape.splat
    examples:
      - given: {shape: [2, 2], value: 7}
        expect: {result: [[7, 7], [7, 7]]}

  Arange:
    doc: The numbers from 0 to `count - 1`.
    members:
      count: unsigned
    results:
      result: int64[count]
    kernel: nodegen_standard.kernels.shape.arange
    element: result[i] = i
    examples:
      - given: {count: 3}
        expect: {result: [0, 1, 2]}

  Sizes:
    doc: A vector of integers, which may be sizes that vary.
    members:
      values: ints
    results:
      result: int64[len(values)]
    element: result[i] = values[i]
    kernel: nodegen_standard.kernels.shape.sizes
    examples:
      - given: {values: [4, -1]}
        expect: {result: [4, -1]}

  Touch:
    doc: A tensor whose elements are unspecified, to be filled by `insert_tensor`.
    members:
      shape: dims
      dtype: {type: dtype, default: float32}
    results:
      result: dtype[*shape]
    unique: true
    lower: splat(shape, 0, dtype)
    examples:
      - given: {shape: [0]}
        expect: {result: []}

  Broadcast:
    doc: Repeats a tensor to fill `shape`, by NumPy's rules.
    types: {T: storable}
    inputs:
      input: T[*given]
    members: {shape: dims}
    results:
      result: T[*shape]
    require:
      - broadcasts_to(given, shape)
    broadcast: true
    element: result[*i] = input[*i]
    kernel: nodegen_standard.kernels.shape.broadcast
    exact: true
    gradient:
      input: grad
    examples:
      - given: {input: [1, 2], shape: [2, 2]}
        expect: {result: [[1, 2], [1, 2]]}

  Reshape:
    doc: The same elements in another shape. One dimension may be -1, for whatever is left.
    types: {T: storable}
    inputs:
      input: T[*given]
    members: {shape: ints}
    results:
      result: T[*reshaped(given, shape)]
    let:
      flat: sum([p * prod(result.shape[axis + 1:]) for axis, p in enumerate(i)])
    element: result[*i] = input[*(flat // prod(given[axis + 1:]) % n for axis, n in enumerate(given))]
    irgen: nodegen_standard.rewrites.shape.irgen_reshape
    exact: true
    gradient:
      input: reshape(grad, given)
    examples:
      - given: {input: [[1, 2, 3], [4, 5, 6]], shape: [3, -1]}
        expect: {result: [[1, 2], [3, 4], [5, 6]]}

  Transpose:
    doc: Reorders the axes. Axis `i` of the result is axis `perm[i]` of the input.
    types: {T: storable}
    inputs:
      input: T[*shape]
    members: {perm: unsigneds}
    results:
      result: T[*permuted(shape, perm)]
    require:
      - sorted(perm) == range(len(shape))
    element: result[*i] = input[*(i[axis] for axis in inverse_perm(perm))]
    exact: true
    gradient:
      input: transpose(grad, inverse_perm(perm))
    examples:
      - given: {input: [[1, 2, 3], [4, 5, 6]], perm: [1, 0]}
        expect: {result: [[1, 4], [2, 5], [3, 6]]}

instrs:
  Transpose:
    doc: Copies `src` with its axes reordered.
    operands: {dest: out, src: in}
    members: {perm: unsigneds}
    verify:
      - same_element_type: [dest, src]
    auto_irgen: Transpose
    kernel: nodegen_standard.kernels.shape.transpose
    copies: nodegen_standard.kernels.shape.transposed_range

  Touch:
    doc: Marks a buffer as written, and does nothing.
    operands: {dest: out}
    no_op: true
    auto_irgen: Touch
