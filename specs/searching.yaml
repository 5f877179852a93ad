# Ops whose results have a size that depends on the elements of their inputs.
nodes:
  Measure:
    doc: >-
      Turns a number that is computed in a run into a size. `size` names a new Dim for it. The
      result has no elements, and its `shape[1]` is that Dim.
    types: {I: [int32, int64]}
    inputs:
      input: {type: "I[]", domain: [0, 9]}
    members: {size: new_dim}
    results:
      result: bool[0, size]
    kernel: nodegen_standard.kernels.searching.measure
    examples:
      - given: {input: 3, size: n}
        expect: {result: {shape: [0, 3]}}

  NonZero:
    doc: >-
      The coordinates of the elements that are not zero, in order, each as a column of the result.
      `count` names a new Dim for their number.
    method: nonzero
    types: {T: any}
    inputs:
      input: T[*shape]
    members: {count: new_dim}
    results:
      result: int64[len(shape), count]
    kernel: nodegen_standard.kernels.searching.nonzero
    examples:
      - given: {input: [[0, 5], [6, 7]], count: n}
        expect: {result: [[0, 1, 1], [1, 0, 1]]}

  Compress:
    doc: >-
      The slices along an axis for which `condition` is true. Slices past the end of `condition` are
      dropped. `count` names a new Dim for the number that stay.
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
      The distinct slices along an axis, as `values`. `indices` says where each first occurs, and
      `counts` how often. `inverse` gives the index in `values` of each slice of the input. A NaN
      differs from everything. `count` names a new Dim for the number of distinct slices.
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
    kernel: nodegen_standard.kernels.searching.unique
    examples:
      - given: {input: [7, 3, 7, 5], count: n}
        expect: {values: [3, 5, 7], indices: [1, 3, 0], inverse: [2, 0, 2, 1], counts: [1, 1, 2]}
      - given: {input: [[2, 1, 2], [0, 9, 0]], count: n, axis: 1, sorted: false}
        expect: {values: [[2, 1], [0, 9]], indices: [0, 1], inverse: [0, 1, 0], counts: [2, 1]}

  NonMaxSuppression:
    doc: >-
      For each image and class, chooses up to `limit` boxes by falling score. A box is left out if
      its intersection over union with a chosen one is above `overlap`, or its score is not above
      `least_score`. Each row of the result has the indices of an image, a class and a box. `count`
      names a new Dim for the number of rows.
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
    kernel: nodegen_standard.kernels.searching.non_max_suppression
    examples:
      - given:
          boxes: [[[0, 0, 2, 2], [0, 0, 2, 3], [5, 5, 6, 6]]]
          scores: [[[0.8, 0.9, 0.1]]]
          limit: 5
          overlap: 0.5
          count: n
        expect: {result: [[0, 0, 1], [0, 0, 2]]}
