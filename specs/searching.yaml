# Ops whose results have a size that depends on the elements of their inputs.
nodes:
  Measure:
    doc: Makes a number the size of a Dim. The result is empty, and has that size as `shape[1]`.
    types: {I: [int32, int64]}
    inputs:
      input: {type: "I[]", domain: [0, 9]}
    members: {size: new_dim}
    results:
      result: bool[0, size]
    kernel: nodegen_runtime.kernels.searching.measure
    examples:
      - given: {input: 3, size: n}
        expect: {result: {shape: [0, 3]}}

  NonZero:
    doc: The indices of the elements that are not zero, in order. Each is a column of the result.
    method: nonzero
    types: {T: any}
    inputs:
      input: T[*shape]
    members: {count: new_dim}
    results:
      result: int64[len(shape), count]
    kernel: nodegen_runtime.kernels.searching.nonzero
    examples:
      - given: {input: [[0, 5], [6, 7]], count: n}
        expect: {result: [[0, 1, 1], [1, 0, 1]]}

  Compress:
    doc: The slices along an axis for which `condition` is true. Those past its end are dropped.
    types: {T: any}
    inputs:
      input: T[*shape]
      condition: bool[_]
    members:
      count: new_dim
      axis: {type: int, default: 0}
    let:
      at: axis_index(axis, len(shape))
    results:
      result: T[*shape[:at], count, *shape[at + 1:]]
    exact: true
    lower: gather(input, reshape(nonzero(condition, count), [count]), axis)
    examples:
      - given: {input: [[1, 2], [3, 4], [5, 6]], condition: [false, true, true], count: n}
        expect: {result: [[3, 4], [5, 6]]}

  Unique:
    doc: >-
      The distinct slices along an axis, where each first stands, which of them each slice is, and
      how often each occurs. A NaN differs from everything.
    types: {T: any}
    inputs:
      input: T[*shape]
    members:
      count: new_dim
      axis: {type: int, default: 0}
      sorted: {type: bool, default: true, doc: "If false, they keep the order of the input."}
    let:
      at: axis_index(axis, len(shape))
    results:
      values: T[*shape[:at], count, *shape[at + 1:]]
      indices: int64[count]
      inverse: int64[shape[at]]
      counts: int64[count]
    exact: true
    kernel: nodegen_runtime.kernels.searching.unique
    examples:
      - given: {input: [7, 3, 7, 5], count: n}
        expect: {values: [3, 5, 7], indices: [1, 3, 0], inverse: [2, 0, 2, 1], counts: [1, 1, 2]}
      - given: {input: [[2, 1, 2], [0, 9, 0]], count: n, axis: 1, sorted: false}
        expect: {values: [[2, 1], [0, 9]], indices: [0, 1], inverse: [0, 1, 0], counts: [2, 1]}

  NonMaxSuppression:
    doc: >-
      For each image and class, up to `limit` boxes by falling score. A box is left out if its
      intersection over union with a chosen one is above `overlap`, or its score is not above
      `least_score`. Each row of the result has an image, a class and a box.
    types: {T: [float32]}
    inputs:
      boxes: T[images, n, 4]
      scores: T[images, classes, n]
      limit: int64[]
      overlap: {type: "T[]", domain: [0, 1]}
      least_score: {type: "T[]", optional: true}
    members:
      count: new_dim
      center_point_box:
        type: bool
        default: false
        doc: Whether a box is its centre, width and height, and not two opposite corners.
    results:
      result: int64[count, 3]
    kernel: nodegen_runtime.kernels.searching.non_max_suppression
    examples:
      - given:
          boxes: [[[0, 0, 2, 2], [0, 0, 2, 3], [5, 5, 6, 6]]]
          scores: [[[0.8, 0.9, 0.1]]]
          limit: 5
          overlap: 0.5
          count: n
        expect: {result: [[0, 0, 1], [0, 0, 2]]}
