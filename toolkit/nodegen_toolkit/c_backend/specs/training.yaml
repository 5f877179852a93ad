# What the backward pass of a convolutional network needs to run channels-last, and in C.
nodes:
  CFilterGradient:
    doc: >-
      The gradient of a convolution's filter, with the taps first and the output channels last.
      `input` and `grad`, the gradient of the result, are channels-last. Internal to the C backend.
    method: c_filter_gradient
    backend: c
    serialize: false
    inputs:
      input: float32[n, *spatial, c]
      grad: float32[n, *counts, m]
    members:
      kernels: unsigneds
      strides: {type: unsigneds, default: []}
      pads: {type: unsigneds, default: []}
      dilations: {type: unsigneds, default: []}
      group: {type: unsigned, default: 1}
      shares:
        type: unsigned
        default: 1
        doc: Each of so many equal parts of the batch has a result. They follow along the first axis.
    results: {result: inferred}
    infer: nodegen_c_reference.gradients.filter_gradient_type
    kernel: nodegen_c_reference.gradients.filter_gradient
    kernels: {c: nodegen_toolkit.c_backend.planners.convolutions.filter_gradient}
    examples:
      - given: {input: [[[1]], [[2]]], grad: [[[3]], [[4]]], kernels: [1], shares: 2}
        expect: {result: [[[3]], [[8]]]}
      - given: {input: [[[1], [2], [4]]], grad: [[[1, 0], [10, 1]]], kernels: [2]}
        expect: {result: [[[21, 2]], [[42, 4]]]}
      - given:
          input: [[[1, 10], [2, 20], [3, 30]]]
          grad: [[[1, 2], [3, 4]]]
          kernels: [2]
          strides: [2]
          pads: [1, 0]
          group: 2
        expect: {result: [[[6, 80]], [[10, 140]]]}

rewrites:
  SplitConvolutionGradientForC:
    doc: The gradient's lowering, with a CFilterGradient for the filter.
    backend: c
    roots: convolution_grad
    replace: nodegen_c_reference.gradients.split_convolution_gradient

  ChannelsLastMaxPoolGradientForC:
    doc: It reads the argmax of a channels-last pool, which the first pool then merges with.
    backend: c
    stage: layout
    roots: max_pool_grad
    replace: nodegen_c_reference.gradients.channels_last_max_pool_gradient

  # Only channels-last pools have a C form, so these need no transpose before the pool.
  ChannelsLastMaxPoolForC:
    backend: c
    stage: layout
    match: max_pool(x, kernels, strides, pads, dilations, ceil, "NCHW")
    when: x.dtype == float32 and is_unused(argmax)
    let:
      pool: max_pool(transpose(x, to_last(x.ndim)), kernels, strides, pads, dilations, ceil, "NHWC")
    replace:
      result: transpose(pool.result, to_first(x.ndim))
      argmax: touch(argmax.shape, int64)
    examples:
      - given: {x: {shape: [2, 3, 4, 5]}, kernels: [2, 3]}

  ChannelsLastAvgPoolForC:
    backend: c
    stage: layout
    match: avg_pool(x, kernels, strides, pads, dilations, ceil, "NCHW", count)
    when: x.dtype == float32
    replace: >-
      transpose(
        avg_pool(transpose(x, to_last(x.ndim)), kernels, strides, pads, dilations, ceil, "NHWC", count),
        to_first(x.ndim)
      )
    examples:
      - given: {x: {shape: [2, 3, 4, 5]}, kernels: [2, 3]}

  SliceBeforeTransposeForC:
    doc: The gradient of a concat slices the channels of images.
    backend: c
    stage: layout
    match: slice(transpose(x, perm), starts, ends, steps)
    when: x.ndim > 3 and perm == to_first(x.ndim) and len(steps) == 0
    let:
      last: to_last(x.ndim)
    replace: transpose(slice(x, permuted(starts, last), permuted(ends, last)), perm)
    shared: true
    examples:
      - given: {x: {shape: [2, 4, 5, 3]}, perm: [0, 3, 1, 2], starts: [0, 1, 0, 0], ends: [2, 3, 4, 5], steps: []}

  ScaleFilterGradientLastForC:
    doc: The learning rate sank through the transpose. After it, it joins the loop of the update.
    backend: c
    stage: fuse
    match: >-
      transpose(
        (slope := c_filter_gradient(x, grad, kernels, strides, pads, dilations, group)) * rate, perm
      )
    when: rate.ndim == 0
    replace: transpose(slope, perm) * rate
    examples:
      - given: {x: {shape: [2, 5, 3]}, grad: {shape: [2, 4, 6]}, kernels: [2], rate: 0.5, perm: [2, 1, 0]}

  # A variance passes `-(part + part)` on to its mean, where `part` is a multiple of the deviations.
  # The next three rules find that this sums to zero, once the layout is settled.
  SumBeforeNegForC:
    backend: c
    stage: fuse
    match: sum(-x, axes, keepdims)
    when: x.dtype == float32
    replace: -sum(x, axes, keepdims)
    examples:
      - given: {x: {shape: [3, 4]}, axes: [0]}

  SumBeforeDoublingForC:
    backend: c
    stage: fuse
    match: sum(x + x, axes, keepdims)
    when: x.dtype == float32
    replace: sum(x, axes, keepdims) * 2
    shared: true
    examples:
      - given: {x: {shape: [3, 4]}, axes: [0]}

  SumOfScaledDeviationsForC:
    doc: It is zero, or NaN where the mean or the factor is not finite.
    backend: c
    stage: fuse
    match: sum(factor * (x - (centre := mean(x, axes, is_kept))), summed, keepdims)
    let:
      kept: reduced(x.shape, axes, True)
    when:
      - x.dtype == float32 and x.size > 0
      - factor.ndim <= x.ndim and broadcasts_to(factor.shape, kept)
      - lifted(centre.shape, x.ndim) == kept == reduced(x.shape, summed, True)
    replace: reshape(factor * (centre - centre), result.shape)
    shared: true
    examples:
      - given: {x: {shape: [5, 3]}, factor: {shape: [3]}, axes: [0], summed: [0]}
