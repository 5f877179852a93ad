# What only the NumPy interpreter uses.
nodes:
  PackedConvolution:
    base: sliding
    doc: >-
      An ungrouped channels-last convolution whose filter is [*kernel, in, out]. BLAS multiplies by
      a filter in this order up to a quarter faster than by the usual one.
    backend: interpreter
    types: {T: float}
    inputs:
      input: T[n, _, *_, c]
      filter: T[_, *_, c, m]
      bias: {type: "T[m]", optional: true}
    members:
      strides: {type: unsigneds, default: []}
      pads: {type: unsigneds, default: []}
      dilations: {type: unsigneds, default: []}
    fused_activation: generated
    results: {result: inferred}
    infer: nodegen_standard.kernels.convolution.packed_result_type
    let:
      geometry: window(input.shape[1:-1], filter.shape[:-2], strides, pads, dilations)
      pixel: input[sample, *at, j] if is_inside else 0
      position: i[:-1]
      channel: i[-1]
    element: >-
      result[sample, *i] =
      sum(pixel * filter[*k, j, channel] for k in ndindex(geometry.kernels) for j in range(c))
      + (0 if bias is None else bias[channel])
    scratch:
      work: >-
        convolution_scratch(
          input.type, filter.shape[-1:] + filter.shape[:-1], strides, pads, dilations, 1, "NHWC"
        )
    kernel: nodegen_standard.kernels.convolution.packed_convolution
    examples:
      - given: {input: [[[1], [2], [3]]], filter: [[[1, 1]], [[1, -1]]]}
        expect: {result: [[[3, -1], [5, -1]]]}

rewrites:
  PackFilter:
    backend: interpreter
    stage: pack
    match: convolution(x, constant(w), b, strides, pads, dilations, 1, "NHWC", act, args)
    replace: >-
      packed_convolution(
        x, transpose(w, [*range(1, w.ndim), 0]), b, strides, pads, dilations, act, args
      )
    examples:
      - given: {x: {shape: [2, 5, 6, 3]}, w: {shape: [4, 2, 3, 3]}, b: {shape: [4]}}
