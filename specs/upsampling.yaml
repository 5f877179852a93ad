nodes:
  Col2Im:
    doc: >-
      Builds NCHW images of the spatial `sizes` from the contents of their windows, adding where
      windows overlap. The input is [batch, channels * kernel elements, window positions]. The other
      members place the windows as in `avg_pool`.
    method: fold
    types: {T: number}
    inputs:
      input: T[n, rows, positions]
    members:
      sizes: dims
      kernels: unsigneds
      strides: &list {type: unsigneds, default: []}
      pads: *list
      dilations: *list
    results: {result: inferred}
    infer: nodegen_standard.kernels.upsampling.fold_type
    # Each pixel looks `back` over the few windows that may reach it, and not over the whole kernel.
    let:
      geometry: window(sizes, kernels, strides, pads, dilations)
      reach: >-
        [size if stride == 1 else (size - 1) * dilation // stride + 1
         for size, stride, dilation in zip(kernels, geometry.strides, geometry.dilations)]
      backs: >-
        [q * dilation if stride == 1 else q
         for q, stride, dilation in zip(back, geometry.strides, geometry.dilations)]
      padded: "[p + pad for p, pad in zip(i, geometry.before)]"
      windows: "[p // stride - q for p, stride, q in zip(padded, geometry.strides, backs)]"
      offsets: "[p % stride + q * stride for p, stride, q in zip(padded, geometry.strides, backs)]"
      taps: "[offset // dilation for offset, dilation in zip(offsets, geometry.dilations)]"
      is_tap: >-
        all([(offset % dilation == 0) & (tap < size)
             for offset, dilation, tap, size in zip(offsets, geometry.dilations, taps, kernels)])
      is_window: all([0 <= w < count for w, count in zip(windows, geometry.counts)])
      row: c * prod(kernels) + sum([tap * prod(kernels[axis + 1:]) for axis, tap in enumerate(taps)])
      column: sum([w * prod(geometry.counts[axis + 1:]) for axis, w in enumerate(windows)])
    element: >-
      result[sample, c, *i] = sum(input[sample, row, column] for back in ndindex(reach) if is_tap & is_window)
    kernel: nodegen_standard.kernels.upsampling.fold
    gradient: nodegen_standard.rewrites.upsampling.fold_gradient
    onnx: {op: Col2Im, attributes: {sizes: image_shape, kernels: block_shape}}
    examples:
      - given: {input: [[[1, 2], [10, 20]]], sizes: [3], kernels: [2]}
        expect: {result: [[[1, 12, 20]]]}

  ConvTranspose:
    doc: >-
      The transpose of an NCHW convolution: each element of the input adds a scaled filter to the
      result. The filter is [in, out / group, *kernel]. `output_pads` lengthens the end of each
      spatial axis. `pads` then has the count to crop from the start of each, and the count from the
      end of each.
    types: {T: float}
    inputs:
      input: T[n, c, _, *_]
      filter: T[c, _, _, *_]
      bias: {type: "T[m]", optional: true}
    members:
      strides: *list
      pads: *list
      dilations: *list
      group: {type: unsigned, default: 1}
      output_pads: *list
    results: {result: inferred}
    infer: nodegen_standard.kernels.upsampling.conv_transpose_type
    let:
      rank: input.ndim - 2
      depth: c // group
      source: j if group == 1 else channel // filter.shape[1] * depth + j
      weight: filter[source, channel % filter.shape[1], *k]
      steps: strides or [1] * rank
      offsets: >-
        [p + pad - q * dilation
         for p, pad, q, dilation in zip(i, pads[:rank] or [0] * rank, k, dilations or [1] * rank)]
      at: "[offset // step for offset, step in zip(offsets, steps)]"
      is_reached: >-
        all([offset % step == 0 and 0 <= x < size
             for offset, step, x, size in zip(offsets, steps, at, input.shape[2:])])
    element: >-
      result[sample, channel, *i] = sum(
        input[sample, source, *at] * weight
        for k in ndindex(filter.shape[2:]) if is_reached for j in range(depth)
      ) + (0 if bias is None else bias[channel])
    # A product and a `fold` are faster than the formula.
    irgen: lower
    lower: nodegen_standard.rewrites.upsampling.lower_conv_transpose
    gradient: nodegen_standard.rewrites.upsampling.conv_transpose_gradient
    examples:
      - given: {input: [[[1, 2]]], filter: [[[1, 10, 100]]], bias: [1], strides: [2]}
        expect: {result: [[[2, 11, 103, 21, 201]]]}
