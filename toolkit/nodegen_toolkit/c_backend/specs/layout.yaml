# The layouts that the C kernels read.
rewrites:
  ChannelsLastForC:
    doc: Only channels-last convolutions have a C form, so even a filter that varies is transposed.
    backend: c
    stage: layout
    match: convolution(x, w, b, strides, pads, dilations, group, "NCHW", act, args)
    when: x.dtype == float32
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
    when: swaps_last_two(perm) and b.dtype == float32
    replace: matmul(a, b, left, not right)
    shared: true
    examples:
      - given: {a: {shape: [3, 4]}, b: {shape: [5, 4]}, perm: [1, 0]}
