# Convolutions run channels-last. Each gets a transpose on either side; those after it sink
# through what follows until they meet the next convolution's, and cancel.
functions:
  to_last: nodegen_standard.functions.to_last
  to_first: nodegen_standard.functions.to_first
  is_unused: nodegen_standard.functions.is_unused

rewrites:
  ChannelsLastConvolution:
    stage: layout
    match: convolution(x, constant(w), b, strides, pads, dilations, group, "NCHW", act, args)
    let: &channels_last
      last: to_last(x.ndim)
    replace: &between_transposes >-
      transpose(
        convolution(
          transpose(x, last), transpose(w, last), b, strides, pads, dilations, group, "NHWC", act, args
        ),
        to_first(x.ndim)
      )
    examples:
      - given: {x: {shape: [2, 3, 5, 6]}, w: {shape: [4, 3, 2, 3]}, b: {shape: [4]}}

  ChannelsLastQuantizedConvolution:
    stage: layout
    match: >-
      convolution(
        x, w := dequantize(constant(levels), constant(scale), constant(zero)), b,
        strides, pads, dilations, group, "NCHW", act, args
      )
    let: *channels_last
    replace: *between_transposes
    shared: true
    examples:
      - given: {x: {shape: [2, 3, 5, 6]}, levels: {shape: [4, 3, 2, 3]}, scale: 0.5, zero: 1}

  ChannelsLastIntegerConvolution:
    stage: layout
    match: convolution_integer(x, constant(w), x_zero, w_zero, strides, pads, dilations, group, "NCHW")
    let: *channels_last
    replace: >-
      transpose(
        convolution_integer(
          transpose(x, last), transpose(w, last), x_zero, w_zero, strides, pads, dilations, group, "NHWC"
        ),
        to_first(x.ndim)
      )
    examples:
      - given: {x: {shape: [2, 3, 5, 6]}, w: {shape: [4, 3, 2, 3]}, x_zero: 1, w_zero: {shape: [4]}}

  LookupBeforeTranspose:
    stage: layout
    match: lookup(transpose(x, perm), table)
    replace: transpose(lookup(x, table), perm)
    examples:
      - given: {x: {shape: [2, 3], dtype: int8}, perm: [1, 0], table: {shape: [256]}}

  BroadcastAfterTranspose:
    stage: layout
    match: transpose(broadcast(x, shape), perm)
    let:
      aligned: "[1] * (len(perm) - x.ndim) + [*x.shape]"
    when: moves_no_data(aligned, perm)
    replace: broadcast(reshape(x, permuted(aligned, perm)), result.shape)
    examples:
      - given: {x: {shape: [3, 1, 1]}, shape: [2, 3, 4, 5], perm: [0, 2, 3, 1]}

  ChannelsLastMaxPool:
    doc: The argmax depends on the layout, so this is for pools whose argmax nothing reads.
    stage: layout
    match: max_pool(transpose(x, perm), kernels, strides, pads, dilations, ceil, "NCHW")
    when: perm == to_first(x.ndim) and is_unused(argmax)
    shared: true
    let:
      pool: max_pool(x, kernels, strides, pads, dilations, ceil, "NHWC")
    replace:
      result: transpose(pool.result, perm)
      argmax: touch(argmax.shape, int64)
    examples:
      - given: {x: {shape: [2, 4, 5, 3]}, perm: [0, 3, 1, 2], kernels: [2, 3]}

  ChannelsLastAvgPool:
    stage: layout
    match: avg_pool(transpose(x, perm), kernels, strides, pads, dilations, ceil, "NCHW", count)
    when: perm == to_first(x.ndim)
    shared: true
    replace: transpose(avg_pool(x, kernels, strides, pads, dilations, ceil, "NHWC", count), perm)
    examples:
      - given: {x: {shape: [2, 4, 5, 3]}, perm: [0, 3, 1, 2], kernels: [2, 3]}

  ChannelsLastAdaptiveAvgPool:
    stage: layout
    match: adaptive_avg_pool(transpose(x, perm), sizes, "NCHW")
    when: perm == to_first(x.ndim)
    shared: true
    replace: transpose(adaptive_avg_pool(x, sizes, "NHWC"), perm)
    examples:
      - given: {x: {shape: [2, 4, 5, 3]}, perm: [0, 3, 1, 2], sizes: [2, 3]}

  SinkTranspose:
    doc: Moves a transpose past the element-wise op or the concat that reads it.
    stage: layout
    roots: [data_parallel, concat]
    looks_for: [transpose]
    replace: nodegen_standard.rewrites.layout.sink_transpose

  ReduceBeforeTranspose:
    stage: layout
    roots: [sum, mean, amax, amin]
    looks_for: [transpose]
    replace: nodegen_standard.rewrites.layout.reduce_first
