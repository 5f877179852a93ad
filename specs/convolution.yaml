functions:
  convolution_scratch: nodegen_standard.functions.convolution_scratch
  window: nodegen_standard.functions.window

bases:
  # Names for a formula that gives `result[sample, *i]` from some pixels `at` of the channel `source`.
  image:
    let:
      image_sizes: input.shape[1:-1] if layout == "NHWC" else input.shape[2:]
      channel: i[-1] if layout == "NHWC" else i[0]
      position: i[:-1] if layout == "NHWC" else i[1:]
      source: channel
      place: '[sample, *at, source] if layout == "NHWC" else [sample, source, *at]'
  # The pixel that the kernel's element `k` meets. `geometry` has the members, with defaults filled in.
  sliding:
    let:
      at: >-
        [p * stride + q * dilation - pad for p, q, stride, dilation, pad
         in zip(position, k, geometry.strides, geometry.dilations, geometry.before)]
      is_inside: all([0 <= x < size for x, size in zip(at, geometry.sizes)])
  convolving:
    base: [image, sliding]
    let:
      kernels: filter.shape[1:-1] if layout == "NHWC" else filter.shape[2:]
      depth: filter.shape[-1] if layout == "NHWC" else filter.shape[1]
      geometry: window(image_sizes, kernels, strides, pads, dilations)
      source: c if group == 1 else channel // (m // group) * depth + c
      weight: filter[channel, *k, c] if layout == "NHWC" else filter[channel, c, *k]

nodes:
  Convolution:
    base: convolving
    doc: >-
      Slides filters over any number of spatial axes. With NCHW the filter is
      [out, in / group, *kernel]; with NHWC it is [out, *kernel, in / group]. `pads` has the count
      before each spatial axis, then the count after each. An empty list means strides and
      dilations of 1, and no pads.
    types: {T: float}
    inputs:
      input: T[n, _, _, *_]
      filter: T[m, _, _, *_]
      bias: {type: "T[m]", optional: true}
    members: &members
      strides: {type: unsigneds, default: []}
      pads: {type: unsigneds, default: []}
      dilations: {type: unsigneds, default: []}
      group: {type: unsigned, default: 1}
      layout: {type: enum, cases: [NCHW, NHWC], default: NCHW}
    fused_activation: generated
    # The gradient tells the two sides of a leaky ReLU apart by the sign of the result.
    require:
      - fused_activation != "leaky_relu" or fused_activation_args[0] >= 0
    results: {result: inferred}
    infer: nodegen_standard.kernels.convolution.result_type
    # A pad is a zero, and not left out: an infinite weight makes NaN of it.
    element: >-
      result[sample, *i] =
      sum((input[*place] if is_inside else 0) * weight for k in ndindex(kernels) for c in range(depth))
      + (0 if bias is None else bias[channel])
    gradient: instr
    lower_gradient: nodegen_standard.rewrites.convolution.convolution_gradients
    examples:
      - given: {input: [[[[1, 2, 3], [4, 5, 6]]]], filter: [[[[1, 0], [0, -1]]]], bias: [10]}
        expect: {result: [[[[6, 6]]]]}
      - given:
          input: [[[1, 10], [2, 20], [3, 30]]]
          filter: [[[1], [1]], [[1], [-1]]]
          strides: [2]
          pads: [1, 0]
          dilations: [1]
          group: 2
          layout: NHWC
          fused_activation: clip
          fused_activation_args: [-6, 6]
        expect: {result: [[[1, -6], [5, -6]]]}

  ConvolutionInteger:
    base: convolving
    doc: >-
      The convolution of 8-bit tensors as exact int32 sums. Each tensor's zero points are subtracted
      first: one for the input, and one for each output channel of the filter. Pads count as the
      input's zero point. The members are those of `convolution`.
    types: {A: [int8, uint8], B: [int8, uint8]}
    inputs:
      input: A[n, _, _, *_]
      filter: B[m, _, _, *_]
      input_zero: A[]
      filter_zero: B[m]
    members: *members
    results: {result: inferred}
    infer: nodegen_standard.kernels.integer_products.convolution_type
    element: >-
      result[sample, *i] = sum(
        (input[*place] - input_zero) * (weight - filter_zero[channel])
        for k in ndindex(kernels) if is_inside for c in range(depth)
      )
    kernel: nodegen_standard.kernels.integer_products.convolution_integer
    examples:
      - given: {input: [[[11, 12, 13]]], filter: [[[3, 4]]], input_zero: 10, filter_zero: [1], pads: [1, 0]}
        expect: {result: [[[3, 8, 13]]]}
      - given:
          {input: [[[1, 10], [2, 20]]], filter: [[[1], [1]], [[1], [-1]]], input_zero: 0,
           filter_zero: [0, 0], group: 2, layout: NHWC}
        expect: {result: [[[3, -10]]]}

instrs:
  Convolution:
    doc: Convolves by unfolding the windows into a matrix.
    operands:
      dest: out
      src: in
      filter: in
      bias: {kind: in, optional: true}
      work:
        kind: scratch
        bytes: convolution_scratch(src.type, filter.shape, strides, pads, dilations, group, layout)
    members: *members
    fused_activation: generated
    verify:
      - same_element_type: [dest, src, filter, bias]
    auto_irgen: Convolution
    kernel: nodegen_standard.kernels.convolution.convolution
    gradient:
      original: [dest, src, filter]
      grads: [dest, src, filter, bias]
      optional: [src, filter]
      kernel: nodegen_standard.kernels.convolution.convolution_grad
