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
    lower: nodegen_standard.rewrites.upsampling.lower_conv_transpose
    gradient: nodegen_standard.rewrites.upsampling.conv_transpose_gradient
    examples:
      - given: {input: [[[1, 2]]], filter: [[[1, 10, 100]]], bias: [1], strides: [2]}
        expect: {result: [[[2, 11, 103, 21, 201]]]}
