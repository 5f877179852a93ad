# The stage `integer` turns float ops between Dequantize and Quantize into ops on integers.
# A product becomes int32 sums that are dequantized. What follows it is then taken in step by step.
functions:
  varies_along: nodegen_standard.functions.varies_along
  is_positive: nodegen_standard.functions.is_positive
  are_equal: nodegen_standard.functions.are_equal
  sums_fit: nodegen_standard.functions.sums_fit
  channels_fit: nodegen_standard.functions.channels_fit
  fitted_bias: nodegen_standard.functions.fitted_bias
  may_fit_bias: nodegen_standard.functions.may_fit_bias
  is_fixed_point: nodegen_standard.functions.is_fixed_point
  is_in_steps_of: nodegen_standard.functions.is_in_steps_of

x-examples:
  matrices: &matrices
    {a: [[1, 2, 3], [4, 5, 6]], a_scale: 0.5, a_zero: 1,
     b: [[1, 2], [3, 4], [5, 6]], b_scale: [0.25, 2], b_zero: [0, 1]}
  image: &image {x: {shape: [1, 2, 4, 5]}, scale: 0.5, zero: 1}
  vector: &vector {x: [1, 2, 3, 4], scale: 0.5, zero: 1}
  output: &output {out_scale: 0.375, out_zero: 3}

rewrites:
  # Products

  IntegerConvolution:
    stage: integer
    match: >-
      convolution(
        dequantize(x, scale, zero), dequantize(w, w_scale, w_zero), bias,
        strides, pads, dilations, group, layout, act, args
      )
    when:
      - result.dtype == float32 and scale.size == zero.size == 1
      - not any(varies_along(each.shape, range(1 - w.ndim, 0)) for each in [w_scale, w_zero])
      - sums_fit(prod(w.shape[1:]))
    let:
      channels: '[-1] if layout == "NHWC" else [-1] + [1] * (x.ndim - 2)'
      sums: >-
        convolution_integer(
          x, w, reshape(zero, []), broadcast(reshape(w_zero, [w_zero.size]), w.shape[:1]),
          strides, pads, dilations, group, layout
        )
      real: dequantize(sums, reshape(scale, []) * reshape(w_scale, channels), splat([], 0, int32))
      biased: real if bias is None else real + reshape(bias, channels)
    replace: >-
      relu(biased) if act == "relu" else clip(biased, args[0], args[1]) if act == "clip"
      else tanh(biased) if act == "tanh" else sigmoid(biased) if act == "sigmoid"
      else leaky_relu(biased, args[0]) if act == "leaky_relu" else biased
    shared: true
    examples:
      - given:
          {<<: *image, w: {shape: [3, 2, 2, 2]}, w_scale: [[[[0.5]]], [[[1]]], [[[2]]]], w_zero: 1,
           bias: [1, 2, 3], pads: [1, 0, 0, 1], act: relu}
        types: {Q: uint8}

  IntegerMatMul:
    stage: integer
    match: dequantize(a, a_scale, a_zero) @ dequantize(b, b_scale, b_zero)
    when:
      - result.dtype == float32 and sums_fit(a.shape[-1])
      - not any(varies_along(each.shape, [-1]) for each in [a_scale, a_zero])
      - not any(varies_along(each.shape, [-2]) for each in [b_scale, b_zero])
    let:
      rows: lifted(a_zero.shape, max(a_zero.ndim, 2))
      columns: lifted(b_zero.shape, max(b_zero.ndim, 2))
      row_zeros: broadcast(reshape(a_zero, rows[:-1]), [*rows[:-2], a.shape[-2]])
      column_zeros: >-
        broadcast(reshape(b_zero, [*columns[:-2], columns[-1]]), [*columns[:-2], b.shape[-1]])
    replace: >-
      dequantize(
        matmul_integer(a, b, row_zeros, column_zeros), a_scale * b_scale, splat([], 0, int32)
      )
    shared: true
    examples:
      - {given: *matrices, types: {Q: int8}}

  SplitQuantizedMatMul:
    doc: Takes the transposes out of a quantized product, since the integer product has none.
    stage: integer
    match: >-
      matmul(lhs := dequantize(a, a_scale, a_zero), rhs := dequantize(b, b_scale, b_zero), left, right)
    when:
      - left or right
      - result.dtype == float32 and all(each.dtype in [int8, uint8] for each in [a, b])
    let:
      sides: >-
        [
          transpose(each, [*range(each.ndim - 2), each.ndim - 1, each.ndim - 2]) if flips else each
          for each, flips in zip([lhs, rhs], [left, right])
        ]
    replace: sides[0] @ sides[1]
    shared: true
    examples:
      - {given: {<<: *matrices, left: true, right: true}, types: {Q: int8}}

  SplitQuantizedFullyConnected:
    stage: integer
    match: >-
      fully_connected(lhs := dequantize(a, a_scale, a_zero), rhs := dequantize(b, b_scale, b_zero), bias)
    when: result.dtype == float32 and all(each.dtype in [int8, uint8] for each in [a, b])
    let:
      product: lhs @ rhs if a.ndim > 1 else reshape(lhs[None] @ rhs, result.shape)
    replace: product if bias is None else product + bias
    shared: true
    examples:
      - {given: {<<: *matrices, bias: [1, 2]}, types: {Q: int8}}

  IntegerBiasOfMatMul:
    stage: integer
    match: >-
      dequantize(sums := matmul_integer(a, b, a_zero, b_zero), constant(scale), 0)
      + dequantize(constant(bias), constant(bias_scale), 0)
    when:
      - bias.dtype == int32 and is_in_steps_of(bias_scale, scale)
      - sums_fit(a.shape[-1], bias)
    replace: &biased dequantize(sums + bias, scale, splat([], 0, int32))
    examples:
      - given:
          {a: [[1, 2]], b: [[3], [4]], a_zero: [0], b_zero: [1], scale: 0.5, bias: [70],
           bias_scale: 0.5}
        types: {Q: int32}

  IntegerBiasOfConvolution:
    stage: integer
    match: >-
      dequantize(
        sums := convolution_integer(x, w, x_zero, w_zero, strides, pads, dilations, group, layout),
        constant(scale), 0
      ) + dequantize(constant(bias), constant(bias_scale), 0)
    when:
      - bias.dtype == int32 and is_in_steps_of(bias_scale, scale)
      - >-
        sums_fit(prod(w.shape[1:]), bias)
        or (is_per_channel(bias, result, w, layout) and channels_fit(w, w_zero, bias))
    replace: *biased
    examples:
      - given:
          {x: [[[1, 2]]], w: [[[3]]], x_zero: 0, w_zero: [1], scale: 0.5, bias: [70], bias_scale: 0.5}
        types: {Q: int32}

  IntegerLargeBias:
    doc: Takes in a bias that nearly fills int32, if that changes no level.
    stage: integer
    match: >-
      quantize(
        dequantize(
          sums := convolution_integer(
            x, constant(w), constant(x_zero), constant(w_zero), strides, pads, dilations, group, layout
          ),
          constant(scale), 0
        ) + dequantize(constant(bias), constant(bias_scale), 0),
        constant(out_scale), constant(out_zero)
      )
    when:
      - bias.dtype == int32 and is_in_steps_of(bias_scale, scale)
      - is_per_channel(bias, result, w, layout) and out_scale.size == out_zero.size == 1
      - out_zero.dtype in [int8, uint8] and scale.size in [1, bias.size]
      - w.size > 0 and bias.size == w_zero.size
      - may_fit_bias(sums, bias, scale, out_scale, out_zero)
    replace: requantize(sums + fitted_bias(sums, bias), scale / out_scale, out_zero)
    examples:
      - given:
          {x: [[[1], [2]]], w: [[[3]]], x_zero: 0, w_zero: [1], layout: NHWC, scale: 0.5,
           bias: [-2147483600], bias_scale: 0.5, out_scale: 0.375, out_zero: {shape: [], dtype: int8}}
        types: {Q: int32}

  # Pools

  IntegerMaxPool:
    stage: integer
    match: >-
      max_pool(dequantize(x, constant(scale), zero), kernels, strides, pads, dilations, ceil, layout)
    when:
      - scale.size == zero.size == 1 and is_positive(scale)
      - x.dtype in [int8, uint8] and result.dtype == float32
      - &no_window_is_empty >-
        x.size > 0 and all(step == 1 for step in dilations)
        and all(pad < kernels[axis % len(kernels)] for axis, pad in enumerate(pads))
    let:
      pool: max_pool(x, kernels, strides, pads, dilations, ceil, layout)
    replace:
      result: dequantize(pool.result, scale, zero)
      argmax: pool.argmax
    shared: true
    examples:
      - {given: {<<: *image, kernels: [2, 2]}, types: {Q: int8}}

  IntegerAvgPool:
    doc: The sums of the windows are a depthwise convolution with ones.
    stage: integer
    match: >-
      avg_pool(dequantize(x, scale, zero), kernels, strides, pads, dilations, ceil, layout, counts_pads)
    when:
      - scale.size == zero.size == 1 and result.dtype == float32 and sums_fit(prod(kernels))
      - result.shape == pooled(x.shape, kernels, strides, pads, dilations, False, layout)
      - *no_window_is_empty
    let:
      is_last: layout == "NHWC"
      channels: x.shape[-1] if is_last else x.shape[1]
      window: "[*kernels, 1] if is_last else [1, *kernels]"
      plane: "[1, *x.shape[1:-1], 1] if is_last else [1, 1, *x.shape[2:]]"
      sums: >-
        convolution_integer(
          x, splat([channels, *window], 1, int8), reshape(zero, []), splat([channels], 0, int8),
          strides, pads, dilations, channels, layout
        )
      counts: >-
        prod(kernels) if counts_pads or not any(pads)
        else cast(
          convolution_integer(
            splat(plane, 1, int8), splat([1, *window], 1, int8), splat([], 0, int8),
            splat([1], 0, int8), strides, pads, dilations, 1, layout
          ),
          float32
        )
    replace: dequantize(sums, scale / counts, splat([], 0, int32))
    shared: true
    examples:
      - {given: {<<: *image, kernels: [2, 2]}, types: {Q: int8}}
      - given: {<<: *image, kernels: [2, 3], pads: [1, 1, 0, 1], counts_pads: false}
        types: {Q: uint8}

  IntegerMean:
    stage: integer
    match: mean(dequantize(x, scale, zero), axes, keepdims)
    when:
      - scale.size == zero.size == 1 and x.dtype in [int8, uint8] and result.dtype == float32
      - 0 < count <= dtype_max(int32) // 255
    let:
      count: reduced_count(x.shape, axes)
      sums: sum(cast(x, int32) - cast(zero, int32), axes, keepdims)
    replace: dequantize(sums, reshape(scale, []) / count, splat([], 0, int32))
    shared: true
    examples:
      - {given: {<<: *image, axes: [2, 3]}, types: {Q: int8}}

  QuantizedGlobalPoolAsMean:
    stage: integer
    match: adaptive_avg_pool(real := dequantize(x, scale, zero), sizes, layout)
    when: all(size == 1 for size in sizes)
    replace: mean(real, range(1, x.ndim - 1) if layout == "NHWC" else range(2, x.ndim), True)
    shared: true
    examples:
      - {given: {<<: *image, sizes: [1, 1]}, types: {Q: int8}}

  # Ops that only move elements move the levels.

  TransposeLevels:
    stage: integer
    match: transpose(dequantize(x, scale, zero), perm)
    let:
      moved: >-
        [
          transpose(reshape(each, lifted(each.shape, x.ndim)), perm) if each.ndim else each
          for each in [scale, zero]
        ]
    replace: dequantize(transpose(x, perm), moved[0], moved[1])
    shared: true
    examples:
      - given: {x: [[1, 0, 1], [0, 1, 1]], scale: [0.5, 1, 2], zero: 1, perm: [1, 0]}

  ReshapeLevels:
    stage: integer
    match: reshape(dequantize(x, scale, zero), shape)
    when: all(each.size in [1, x.size] for each in [scale, zero])
    let:
      moved: "[reshape(each, [] if each.size == 1 else result.shape) for each in [scale, zero]]"
    replace: dequantize(reshape(x, result.shape), moved[0], moved[1])
    shared: true
    examples:
      - {given: {<<: *vector, shape: [2, 2]}, types: {Q: int8}}

  SliceLevels:
    stage: integer
    match: slice(dequantize(x, scale, zero), starts, ends, steps)
    when: scale.size == zero.size == 1
    replace: dequantize(slice(x, starts, ends, steps), reshape(scale, []), reshape(zero, []))
    shared: true
    examples:
      - {given: {<<: *vector, starts: [1], ends: [3]}, types: {Q: int8}}

  # What a Quantize takes in

  KeepLevels:
    stage: integer
    match: >-
      quantize(dequantize(x, constant(scale), constant(zero)), constant(out_scale), constant(out_zero))
    when:
      - x.dtype in [int8, uint8, int16, uint16] and scale.dtype in [float32, float64]
      - is_positive(scale) and are_equal(scale, out_scale) and are_equal(zero, out_zero)
    replace: x
    shared: true
    examples:
      - {given: {<<: *vector, out_scale: 0.5, out_zero: 1}, types: {Q: int8}}

  MoveLevels:
    doc: Any op whose `element` only moves or picks elements does so on levels that keep their scale.
    stage: integer
    roots: quantize
    looks_for: [dequantize]
    replace: nodegen_standard.rewrites.simplify.move_levels
    tested_on: quantize(flip(dequantize(x, constant(scale), constant(zero)), axes), scale, zero)
    examples:
      - {given: {<<: *vector, axes: [0]}, types: {Q: int8}}

  RequantizeSums:
    stage: integer
    match: quantize(dequantize(sums, scale, 0), out_scale, out_zero)
    replace: requantize(sums, scale / out_scale, out_zero)
    shared: true
    examples:
      - given: {sums: {shape: [2, 3], dtype: int32}, scale: [0.5, 1, 2], <<: *output}
        types: {Q: int8}

  Tabulate:
    doc: Element-wise ops that lead from one tensor of bytes to a Quantize become a table.
    stage: integer
    roots: quantize
    looks_for: [dequantize]
    replace: nodegen_standard.functions.tabulate

  IntegerRelu:
    stage: integer
    match: quantize(relu(x), constant(out_scale), out_zero)
    when: is_positive(out_scale)
    replace: maximum(quantize(x, out_scale, out_zero), out_zero)
    examples:
      - {given: {x: [-1, 2], <<: *output}, types: {Q: int8}}

  IntegerClip:
    stage: integer
    match: quantize(clip(x, low, high), constant(out_scale), out_zero)
    when: is_positive(out_scale) and low <= 0 <= high and out_scale.size == out_zero.size == 1
    let:
      one_scale: reshape(out_scale, [])
      one_zero: reshape(out_zero, [])
      least: quantize(scalar(low, x.dtype), one_scale, one_zero)
      greatest: quantize(scalar(high, x.dtype), one_scale, one_zero)
    replace: minimum(maximum(quantize(x, out_scale, out_zero), least), greatest)
    examples:
      - {given: {x: [-1, 2, 7], low: 0, high: 6, <<: *output}, types: {Q: int8}}

  MaximumWithLeast:
    stage: integer
    match: maximum(x, number(least))
    when: not is_float(x.dtype) and least == dtype_min(x.dtype)
    replace: x

  MinimumWithGreatest:
    stage: integer
    match: minimum(x, number(greatest))
    when: not is_float(x.dtype) and greatest == dtype_max(x.dtype)
    replace: x
    examples:
      - {given: {x: [1, 2], greatest: 127}, types: {T: int8}}

  IntegerAdd:
    stage: integer
    match: >-
      quantize(dequantize(a, a_scale, a_zero) + dequantize(b, b_scale, b_zero), out_scale, out_zero)
    when: &per_tensor all(each.size == 1 for each in [a_scale, a_zero, b_scale, b_zero, out_scale, out_zero])
    let: &as_scalars
      one: "[reshape(each, []) for each in [a_scale, a_zero, b_scale, b_zero, out_scale, out_zero]]"
    replace: quantized_add(a, one[0], one[1], b, one[2], one[3], one[4], one[5])
    shared: true
    examples: &two_vectors
      - given: {a: [1, 2], a_scale: 0.5, a_zero: 1, b: [3, 4], b_scale: 2, b_zero: 0, <<: *output}
        types: {Q: int8}

  IntegerMul:
    stage: integer
    match: >-
      quantize(dequantize(a, a_scale, a_zero) * dequantize(b, b_scale, b_zero), out_scale, out_zero)
    when: *per_tensor
    let: *as_scalars
    replace: quantized_mul(a, one[0], one[1], b, one[2], one[3], one[4], one[5])
    shared: true
    examples: *two_vectors

  FindRequantizeFixed:
    doc: A file has the op in this form, with the zero point in the constant that rounds.
    stage: integer
    match: >-
      convert_to(
        minimum(
          maximum(
            bitwise_right_shift(
              convert_to(sums, wide) * constant(multiplier) + constant(offset), constant(bits)
            ),
            number(least)
          ),
          number(most)
        ),
        dtype
      )
    when:
      - sums.dtype == int32 and wide == int64 and dtype in [int8, uint8] and sums.shape == result.shape
      - least == dtype_min(dtype) and most == dtype_max(dtype)
      - is_fixed_point(multiplier, offset, bits, least, most)
    replace: >-
      requantize_fixed(
        sums, cast(multiplier, int32), cast(bits, int32), cast(bitwise_right_shift(offset, bits), dtype)
      )
    examples:
      - given:
          {sums: {shape: [4], dtype: int32}, wide: int64, multiplier: 3, offset: 22, bits: 2,
           least: -128, most: 127, dtype: int8}
        types: {T: int64}

  TabulateGate:
    doc: Levels times a curve of themselves, as in a SiLU, are one table.
    stage: integer
    match: >-
      quantized_mul(x, scale, zero, lookup(x, constant(table)), gate_scale, gate_zero, out_scale, out_zero)
    let:
      every: cast(arange(256) + dtype_min(x.dtype), x.dtype)
    replace: >-
      lookup(x, quantized_mul(every, scale, zero, table, gate_scale, gate_zero, out_scale, out_zero))
    examples:
      - given:
          {<<: *vector, table: {shape: [256], dtype: int8}, gate_scale: 0.25, gate_zero: 0,
           <<: *output}
        types: {Q: int8}

  IntegerConcat:
    doc: Each part is quantized by itself, so that other rules can keep or requantize its levels.
    stage: integer
    match: quantize(concat(parts, axis), out_scale, out_zero)
    when: out_scale.size == out_zero.size == 1
    replace: concat([quantize(part, out_scale, out_zero) for part in parts], axis)
    examples:
      - {given: {parts: [[1, 2], [3]], <<: *output}, types: {Q: int8}}
