# The layouts that the C kernels read.
rewrites:
  ChannelsLastForC:
    doc: Only channels-last convolutions have a C form, so even a filter that varies is transposed.
    backend: c
    stage: layout
    match: convolution(x, w, b, strides, pads, dilations, group, "NCHW", act, args)
    when: x.dtype != float64
    let:
      last: to_last(x.ndim)
    replace: >-
      transpose(
        convolution(
          transpose(x, last), transpose(w, last), b, strides, pads, dilations, group, "NHWC", act, args
        ),
        to_first(x.ndim)
      )
    examples:
      - given: {x: {shape: [2, 3, 5, 6]}, w: {shape: [4, 3, 2, 3]}, b: {shape: [4]}}

  KeepWeightsUntransposedForC:
    doc: Packing reads either layout, and a folded transpose would be a second copy of the weights.
    backend: c
    match: matmul(a, transpose(constant(b), perm), left, right)
    when: swaps_last_two(perm) and b.dtype in [float32, float16, bfloat16]
    replace: matmul(a, b, left, not right)
    shared: true
    examples:
      - given: {a: {shape: [3, 4]}, b: {shape: [5, 4]}, perm: [1, 0]}

  ChannelsLastIntegersForC:
    backend: c
    stage: integer
    match: convolution_integer(x, w, x_zero, w_zero, strides, pads, dilations, group, "NCHW")
    let:
      last: to_last(x.ndim)
    replace: >-
      transpose(
        convolution_integer(
          transpose(x, last), transpose(w, last), x_zero, w_zero, strides, pads, dilations, group, "NHWC"
        ),
        to_first(x.ndim)
      )
    examples:
      - given: {x: {shape: [2, 3, 5, 6]}, w: {shape: [4, 3, 2, 3]}, x_zero: 1, w_zero: {shape: [4]}}

  SoftMaxAlongRowsForC:
    doc: The kernel works along the last axis.
    backend: c
    stage: layout
    match: softmax(x, axis)
    when: &not_along_rows axis % x.ndim < x.ndim - 1
    let: &rows
      order: "[*(other for other in range(x.ndim) if other != axis % x.ndim), axis % x.ndim]"
    replace: transpose(softmax(transpose(x, order)), inverse_perm(order))
    examples: &first_axis
      - given: {x: {shape: [2, 3, 4]}, axis: 0}

  LogSoftMaxAlongRowsForC:
    backend: c
    stage: layout
    match: log_softmax(x, axis)
    when: *not_along_rows
    let: *rows
    replace: transpose(log_softmax(transpose(x, order)), inverse_perm(order))
    examples: *first_axis
