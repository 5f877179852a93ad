nodes:
  Flip:
    base: unary
    doc: Reverses the order of the elements along some axes.
    types: {T: any}
    members: {axes: ints}
    require:
      - len(reduced(shape, axes, False)) == len(shape) - len(axes)
    lower: nodegen_runtime.ops.addressing.lower_flip
    examples:
      - given: {input: [[1, 2, 3], [4, 5, 6]], axes: [-1]}
        expect: {result: [[3, 2, 1], [6, 5, 4]]}

  GatherElements:
    doc: >-
      For each index, the element of `data` at the index's own position, but with the index as its
      coordinate along `axis`. A negative index counts from the end.
    types: {T: any, I: [int32, int64]}
    inputs:
      data: T[*shape]
      indices: I[*picks]
    members:
      axis: {type: int, default: 0}
    results:
      result: T[*picks]
    verify: nodegen_runtime.ops.addressing.verify_elements
    lower: nodegen_runtime.ops.addressing.lower_gather_elements
    onnx: GatherElements
    examples:
      - given: {data: [[1, 2], [3, 4]], indices: [[0, 0], [-1, 0]], axis: 1}
        expect: {result: [[1, 1], [4, 3]]}

  GatherND:
    doc: >-
      The slices of `data` whose leading coordinates are in the last axis of `indices`. The two
      share their first `batch_dims` axes. A negative coordinate counts from the end.
    method: gather_nd
    types: {T: any, I: [int32, int64]}
    inputs:
      data: T[*shape]
      indices: I[*picks, k]
    members:
      batch_dims: {type: unsigned, default: 0}
    results:
      result: T[*picks, *shape[batch_dims + k:]]
    require:
      - batch_dims <= len(picks)
      - batch_dims + k <= len(shape)
      - shape[:batch_dims] == picks[:batch_dims]
    lower: nodegen_runtime.ops.addressing.lower_gather_nd
    onnx: GatherND
    examples:
      - given: {data: [[1, 2], [3, 4]], indices: [[1, 0], [0, -1]]}
        expect: {result: [3, 2]}

  IndexReduce:
    doc: >-
      `data` with each slice of `updates` combined into the slice at its index. The slice of `data`
      takes part as well. The mean of integers rounds down.
    types: {T: number, I: [int32, int64]}
    inputs:
      data: T[n, *rest]
      indices: I[m]
      updates: T[m, *rest]
    members:
      reduction: {type: enum, cases: [prod, amax, amin, mean]}
    results:
      result: T[n, *rest]
    kernel: nodegen_runtime.ops.addressing.index_reduce
    gradient: nodegen_runtime.ops.addressing.index_reduce_gradient
    examples:
      - given: {data: [1, 2, 3], indices: [0, 0, -1], updates: [4, 7, 1], reduction: mean}
        expect: {result: [4, 2, 2]}
