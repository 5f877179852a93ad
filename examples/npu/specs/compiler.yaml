# How the standard integer ops become the work of the device.
backends:
  npu: npu_backend.NPU

functions:
  is_constant: nodegen_runtime.backend.is_constant

bases:
  layer:
    backend: npu
    inputs:
      input: int8[batch, height, width, c]
      filter: int8[n, kernel_height, kernel_width, c]
      bias: int32[n]
    members: {zero: int, strides: dims, pads: dims, shape: dims}
    require:
      - len(strides) == 2 and len(pads) == 4 and -128 <= zero < 128
      - min([*strides, *input.shape, *filter.shape]) > 0 and min(rows, columns) > 0
      - shape[-1:] == filter.shape[:1] and prod(shape) == batch * rows * columns * n
    let:
      rows: (pads[0] + height + pads[2] - kernel_height) // strides[0] + 1
      columns: (pads[1] + width + pads[3] - kernel_width) // strides[1] + 1
      products: >-
        convolution_integer(
          input, filter, splat([], zero, int8), splat([n], 0, int8), strides, pads, [], 1, "NHWC"
        )
      sums: reshape(products, shape) + bias
    irgen: npu_backend.irgen_layer

x-examples:
  - &window {bias: [7, -9], zero: 3, strides: [2, 1], pads: [1, 0, 0, 1], shape: [8, 2]}
  - &layer {<<: *window, input: {shape: [1, 4, 5, 3]}, filter: {shape: [2, 3, 3, 3]}}
  - &matched {<<: *window, x: {shape: [1, 4, 5, 3]}, w: {shape: [2, 3, 3, 3]}}

nodes:
  LayerSums:
    base: layer
    doc: A channels-last convolution with a bias. Its result has any `shape` that ends in channels.
    results: {result: "int32[*shape]"}
    lower: sums
    examples: {given: *layer}

  LayerLevels:
    base: layer
    doc: The same, requantized.
    inputs: {scale: "float32[n]"}
    members: {result_zero: int}
    require: [-128 <= result_zero < 128]
    results: {result: "int8[*shape]"}
    lower: requantize(sums, scale, splat([], result_zero, int8))
    examples: {given: {<<: *layer, scale: [0.01, 0.002], result_zero: -5}}

irgen:
  QuantizedAdd: {npu: npu_backend.irgen_add}

supports:
  QuantizedAdd:
    npu:
      - lhs.dtype == int8 and lhs.shape == rhs.shape and result.size > 0
      - all(is_constant(each) for each in [lhs_scale, rhs_scale, scale, lhs_zero, rhs_zero, zero_point])

rewrites:
  ConvolutionOnDevice:
    backend: npu
    stage: pack
    match: convolution_integer(x, w, number(zero), 0, strides, pads, dilations, 1, "NHWC")
    when:
      - x.dtype == w.dtype == int8 and x.ndim == 4 and x.size > 0 and result.size > 0
      - all(step == 1 for step in dilations) and all(step <= 16 for step in strides)
      - prod(w.shape[1:3]) <= 64 and all(pad < 256 for pad in pads)
    replace: >-
      layer_sums(
        x, w, splat(w.shape[:1], 0, int32), zero, strides or [1, 1], pads or [0] * 4, result.shape
      )
    examples:
      - given: {x: {shape: [1, 4, 4, 2]}, w: {shape: [3, 2, 2, 2]}, zero: 1}

  ProductOnDevice:
    doc: A product with weights is a convolution of one column of pixels.
    backend: npu
    stage: pack
    match: matmul_integer(x, constant(w), number(zero), 0)
    when:
      - x.dtype == w.dtype == int8 and w.ndim == 2 and x.size > 0 and result.size > 0
      - result.shape[:-1] == x.shape[:-1]
    replace: >-
      layer_sums(
        reshape(x, [1, -1, 1, w.shape[0]]), transpose(w, [1, 0])[:, None, None],
        splat(w.shape[1:], 0, int32), zero, [1, 1], [0] * 4, result.shape
      )

  TakeBias:
    backend: npu
    stage: pack
    match: layer_sums(x, w, bias, zero, strides, pads, shape) + constant(more)
    when: more.size == bias.size and more.shape[-1:] == bias.shape and result.shape == shape
    replace: layer_sums(x, w, bias + reshape(more, [-1]), zero, strides, pads, shape)
    examples: {given: {<<: *matched, more: {shape: [2], dtype: int32}}}

  TakeRequantize:
    backend: npu
    stage: pack
    match: requantize(layer_sums(x, w, bias, zero, strides, pads, shape), constant(scale), number(to))
    when: result.dtype == int8 and prod(scale.shape[:-1]) == 1 and scale.size in [1, bias.size]
    replace: >-
      layer_levels(x, w, bias, broadcast(reshape(scale, [-1]), bias.shape), zero, strides, pads, shape, to)
    examples: {given: {<<: *matched, scale: 0.01, to: 3}}
