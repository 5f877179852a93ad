# Rules that turn several ops into one.
functions:
  is_per_channel: nodegen_standard.functions.is_per_channel
  has_known_range: nodegen_standard.functions.has_known_range
  are_last_axes: nodegen_standard.functions.are_last_axes
  swaps_last_two: nodegen_standard.functions.swaps_last_two

rewrites:
  FoldScaleIntoConvolution:
    doc: >-
      Together with FoldShiftIntoConvolution, this folds a batch normalization, which lowers to a
      scale and a shift.
    match: convolution(x, constant(w), b, strides, pads, dilations, group, layout) * constant(c)
    when:
      - is_per_channel(c, result, w, layout)
      - has_known_range(b)
    replace: >-
      convolution(
        x,
        w * reshape(c, [c.size] + [1] * (w.ndim - 1)),
        None if b is None else b * reshape(c, [c.size]),
        strides, pads, dilations, group, layout
      )
    examples:
      - given: {x: {shape: [2, 3, 5]}, w: {shape: [2, 3, 2]}, b: [1, 2], c: [[2], [-3]]}

  FoldShiftIntoConvolution:
    match: convolution(x, w, b, strides, pads, dilations, group, layout) + constant(c)
    when:
      - is_per_channel(c, result, w, layout)
      - has_known_range(b)
    let:
      shift: broadcast(reshape(c, [c.size]), [w.shape[0]])
    replace: >-
      convolution(x, w, shift if b is None else b + shift, strides, pads, dilations, group, layout)
    examples:
      - given: {x: {shape: [2, 3, 5]}, w: {shape: [2, 3, 2]}, b: [1, 2], c: [[2], [-3]]}

  FuseBiasIntoMatMul:
    stage: fuse
    match: x @ w + b
    when: is_float(x.dtype) and w.ndim == 2 and b.shape == w.shape[1:]
    replace: fully_connected(x, w, b)
    examples:
      - given: {x: {shape: [2, 3, 4]}, w: {shape: [4, 5]}, b: {shape: [5]}}

  FuseLeftTranspose:
    stage: fuse
    match: matmul(transpose(a, perm), b, left, right)
    when: swaps_last_two(perm)
    replace: matmul(a, b, not left, right)
    shared: true
    examples:
      - given: {a: {shape: [2, 4, 3]}, perm: [0, 2, 1], b: {shape: [4, 5]}}

  FuseRightTranspose:
    stage: fuse
    match: matmul(a, transpose(b, perm), left, right)
    when: swaps_last_two(perm)
    replace: matmul(a, b, left, not right)
    shared: true
    examples:
      - given: {a: {shape: [3, 4]}, b: {shape: [5, 4]}, perm: [1, 0]}

  # Exporters write GELU out with its three factors in any order.
  GeluHalvedLast:
    match: x * (erf(x / sqrt(2)) + 1) * 0.5
    replace: gelu(x)

  GeluHalvedFirst:
    match: x * 0.5 * (erf(x / sqrt(2)) + 1)
    replace: gelu(x)

  GeluOfDistribution:
    match: x * ((erf(x / sqrt(2)) + 1) * 0.5)
    replace: gelu(x)

  GeluOfTanh:
    match: x * 0.5 * (tanh(sqrt(2 / pi) * (x + 0.044715 * (x * x * x))) + 1)
    replace: gelu(x, "tanh")

  SwishOfSigmoid:
    match: x * sigmoid(x)
    replace: silu(x)

  LayerNormalizationWrittenOut:
    match: >-
      (centred := x - mean(x, axes, True))
      / sqrt(mean(centred * centred, axes, True) + number(epsilon)) * scale + bias
    when:
      - are_last_axes(axes, x.ndim) and epsilon >= 0
      - scale.shape == bias.shape == x.shape[-len(axes):]
    replace: layer_normalization(x, scale, bias, -len(axes), epsilon)
    examples:
      - given: {x: {shape: [3, 4]}, axes: [-1], epsilon: 1e-5, scale: {shape: [4]}, bias: {shape: [4]}}
