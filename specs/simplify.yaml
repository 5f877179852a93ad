# Identities. None changes where a NaN or an infinity appears, so x * 0 and x - x stay.
# The sign of a zero may change.
functions:
  moves_no_data: nodegen_standard.functions.moves_no_data

rewrites:
  AddZero: {match: x + 0, replace: x}
  SubZero: {match: x - 0, replace: x}
  MulOne: {match: x * 1, replace: x}
  DivOne: {match: x / 1, replace: x}
  PowOne: {match: x ** 1, replace: x}
  Square: {match: x ** 2, replace: x * x}
  Cube:
    doc: It leaves out 16-bit floats, in which two products would round twice.
    match: x ** 3
    when: x.dtype not in [float16, bfloat16]
    replace: x * x * x
  DoubleNeg: {match: -(-x), replace: x, shared: true}
  DoubleNot: {match: ~(~x), replace: x, shared: true}
  DoubleRelu: {match: relu(y := relu(x)), replace: y, shared: true}
  AddNeg: {match: x + -y, replace: x - y}
  AddReshapedNeg:
    match: x + reshape(-y, shape)
    replace: x - reshape(y, shape)
    examples:
      - given: {x: {shape: [3, 2]}, y: {shape: [3]}, shape: [3, 1]}

  SelectSame:
    match: where(condition, x, x)
    replace: x

  ConvertToSame:
    match: convert_to(x, dtype)
    when: x.dtype == dtype
    replace: x

  ReshapeToSame:
    match: reshape(x, shape)
    when: x.shape == result.shape
    replace: x
    examples:
      - given: {x: [1, 2], shape: [-1]}

  MergeReshapes:
    match: reshape(reshape(x, _), shape)
    replace: reshape(x, result.shape)
    shared: true

  ReshapeSplat:
    doc: This is for large splats. A small one is folded into a constant instead.
    match: reshape(splat(given, value, dtype), shape)
    replace: splat(result.shape, value, dtype)
    shared: true
    examples:
      - given: {given: [40, 40], value: 2, shape: [-1]}

  MergeTransposes:
    match: transpose(transpose(x, first), second)
    replace: transpose(x, permuted(first, second))
    shared: true
    examples:
      - given: {x: {shape: [2, 3, 4]}, first: [1, 0, 2], second: [0, 2, 1]}

  TransposeAsReshape:
    doc: A transpose that moves only axes of size 1 leaves the elements in order.
    match: transpose(x, perm)
    when: moves_no_data(x.shape, perm)
    replace: reshape(x, result.shape)
    examples:
      - given: {x: {shape: [2, 1, 3]}, perm: [1, 0, 2]}

  BroadcastAsReshape:
    match: broadcast(x, shape)
    when: x.size == result.size
    replace: reshape(x, shape)
    examples:
      - given: {x: [1, 2], shape: [1, 2]}

  MergeBroadcasts:
    match: broadcast(broadcast(x, inner), shape)
    replace: broadcast(x, shape)
    shared: true
    examples:
      - given: {x: [1, 2], inner: [3, 2], shape: [2, 3, 2]}

  SliceOfAll:
    match: slice(x, starts, ends, steps)
    when: x.shape == result.shape
    replace: x
    examples:
      - given: {x: [1, 2], starts: [0], ends: [2]}

  InsertOverAll:
    match: insert_tensor(big, small, starts, count, axis, steps)
    when: small.shape == big.shape
    replace: small
    examples:
      - given: {big: [1, 2], small: [3, 4], starts: [0]}

  ConcatOfOne:
    match: concat([x], axis)
    replace: x

  SumOfOne:
    match: sum(x, axes, keepdims)
    when: x.size == result.size > 0
    replace: reshape(x, result.shape)
    examples:
      - given: {x: [[1, 2]], axes: [0]}

  NarrowInputs:
    doc: An element-wise op reads a splat as one number, and a broadcast as its source.
    roots: data_parallel
    looks_for: [splat, broadcast]
    replace: nodegen_standard.rewrites.simplify.narrow_inputs

  SinkReshape:
    doc: An element-wise op between two reshapes goes first, so that they merge.
    roots: reshape
    looks_for: [reshape]
    replace: nodegen_standard.rewrites.simplify.sink_reshape
