# A quantized tensor is a plain tensor of levels. These ops carry its scale and its zero point.
functions:
  lifted: nodegen_standard.functions.lifted

bases:
  scaled:
    types:
      T: float
      Q: &level_types
        [int8, uint8, int16, uint16, int32, int4, uint4, int2, uint2,
         float8_e4m3fn, float8_e4m3fnuz, float8_e5m2, float8_e5m2fnuz, float4_e2m1fn]
    inputs:
      input: T[*shape]
      scale: &scale {type: "T[*shape]", domain: [0.05, 2]}
      zero_point: &zero_point {type: "Q[*shape]", domain: [-128, 255]}
    require:
      - input.shape == shape

  # An op with this base defines `steps`: how far the number lies from zero, in levels.
  saturating:
    let:
      whole: where(isnan(steps), 0, round(steps))
      nearest: cast(whole, float64) + zero_point if Q == int32 else whole + zero_point

  blocked:
    types: {T: float, Q: *level_types}
    inputs:
      input: T[*shape]
      scale: {<<: *scale, type: "T[*blocks]"}
      zero_point: {<<: *zero_point, type: "Q[*blocks]"}
    members:
      block_size: {type: unsigned, domain: [1, 3]}
      axis: {type: int, default: -1}
    let:
      at: axis % len(shape)
      block: "[*i[:at], i[at] // block_size, *i[at + 1:]]"
      one_each: "[*blocks[:at + 1], 1, *blocks[at + 1:]]"
      many_each: "[*blocks[:at + 1], block_size, *blocks[at + 1:]]"
      whole_blocks: "[*blocks[:at], blocks[at] * block_size, *blocks[at + 1:]]"
      repeated: >-
        [
          slice(
            reshape(broadcast(reshape(each, one_each), many_each), whole_blocks),
            [0] * len(shape), shape
          )
          for each in [scale, zero_point]
        ]
    require:
      - -len(shape) <= axis < len(shape) and block_size > 0
      - blocks == [*shape[:at], -(-shape[at] // block_size), *shape[at + 1:]]

  requantizing:
    types: {Q: [int8, uint8, int16, uint16]}
    inputs:
      input: int32[*shape]
    results:
      result: Q[*shape]

  quantized_binary:
    types: {Q: [int8, uint8, int16, uint16]}
    inputs:
      lhs: Q[*shape]
      lhs_scale: &one_scale {<<: *scale, type: "float32[]"}
      lhs_zero: Q[]
      rhs: Q[*shape]
      rhs_scale: *one_scale
      rhs_zero: Q[]
      scale: *one_scale
      zero_point: Q[]
    let:
      left: dequantize(lhs, lhs_scale, lhs_zero)
      right: dequantize(rhs, rhs_scale, rhs_zero)
    results:
      result: Q[*shape]

nodes:
  Quantize:
    base: [scaled, saturating]
    doc: >-
      Turns numbers into quantized levels: `round(input / scale) + zero_point`, limited to the range
      of the zero point's type. A tie goes to the even number, and NaN to the zero point. If the
      levels are floats, the sum is rounded to their type instead and NaN stays. The scale and the
      zero point broadcast to the input, so the shape [c, 1, 1] gives one for each channel of an
      NCHW image.
    members: &how
      saturate: &saturate
        type: bool
        default: true
        doc: If false, a number beyond the range of an 8-bit float becomes infinite or NaN.
      rounds_quotient:
        type: bool
        default: false
        doc: If true, the quotient of 16-bit floats is rounded to their type first, as in ONNX.
    let:
      steps: cast(input / scale, T) if rounds_quotient else input / scale
      is_integer: Q in [int8, uint8, int16, uint16, int32, int4, uint4, int2, uint2]
      level: nearest if is_integer else steps + zero_point
      limited: clip(level, dtype_min(Q), dtype_max(Q))
    results:
      result: Q[*shape]
    compute: limited if is_integer else (limited if saturate else level)
    examples:
      - given: {input: [1, 0.125, -100], scale: 0.25, zero_point: 1}
        types: {Q: int8}
        expect: {result: [5, 1, -128]}
      - given: {input: [[1, 2], [1, 9]], scale: [[0.5], [1]], zero_point: 0}
        types: {Q: int4}
        expect: {result: [[2, 4], [1, 7]]}
      - given: {input: [2.1, 1000], scale: 2, zero_point: 0}
        types: {Q: float8_e4m3fn}
        expect: {result: [1, 448]}

  Dequantize:
    base: scaled
    doc: >-
      Turns quantized levels into the numbers `(input - zero_point) * scale`. It is never folded
      into a constant, so quantized weights stay small.
    inputs:
      input: Q[*shape]
    let:
      wide: float64 if T == float64 or Q == int32 else float32
    results:
      result: T[*shape]
    compute: (cast(input, wide) - cast(zero_point, wide)) * scale
    fold: false
    examples:
      - given: {input: [5, -127], scale: 0.25, zero_point: 1}
        types: {Q: int8}
        expect: {result: [1, -32]}

  FakeQuantize:
    base: scaled
    doc: >-
      Quantizes and then dequantizes, to train with the error of quantization. Its gradient treats
      the rounding as if it were not there, and is 0 for an input outside the range of the levels.
    broadcast: true
    members: {saturate: *saturate}
    let:
      ends: "[fake_quantize(splat(shape, end, T), scale, zero_point) for end in [-inf, inf]]"
      is_inside: ends[0] - abs(scale) / 2 <= input <= ends[1] + abs(scale) / 2
    results:
      result: T[*shape]
    lower: dequantize(quantize(input, scale, zero_point, saturate), scale, zero_point)
    gradient:
      input: where(is_inside, grad, 0)
      scale: grad * (result - where(is_inside, input, 0)) / scale
    surrogate_gradient: true
    examples:
      - given: {input: [1.1, -100], scale: 0.25, zero_point: 1}
        types: {Q: int8}
        expect: {result: [1, -32.25]}

  QuantizeBlocks:
    base: blocked
    doc: >-
      Quantizes with a scale and a zero point for each run of `block_size` elements along an axis.
      The last run may be shorter.
    members: *how
    results:
      result: Q[*shape]
    element: >-
      result[*i] = quantize(input[*i], scale[*block], zero_point[*block], saturate, rounds_quotient)
    lower: quantize(input, repeated[0], repeated[1], saturate, rounds_quotient)
    examples:
      - given: {input: [1, 2, 3], scale: [0.5, 1], zero_point: [0, 8], block_size: 2}
        types: {Q: uint4}
        expect: {result: [2, 4, 11]}
      - given: {input: [[1, 2], [3, 4]], scale: [[0.5, 1]], zero_point: [[0, 1]], block_size: 2, axis: 0}
        types: {Q: int8}
        expect: {result: [[2, 3], [6, 5]]}

  DequantizeBlocks:
    base: blocked
    doc: >-
      Dequantizes with a scale and a zero point for each run of `block_size` elements along an axis.
      It undoes `quantize_blocks`, and is never folded into a constant.
    inputs:
      input: Q[*shape]
    results:
      result: T[*shape]
    element: result[*i] = dequantize(input[*i], scale[*block], zero_point[*block])
    lower: dequantize(input, repeated[0], repeated[1])
    fold: false
    examples:
      - given: {input: [2, 4, 11], scale: [0.5, 1], zero_point: [0, 8], block_size: 2}
        types: {Q: uint4}
        expect: {result: [1, 2, 3]}
      - given: {input: [[2, 3], [6, 5]], scale: [[0.5, 1]], zero_point: [[0, 1]], block_size: 2, axis: 0}
        types: {Q: int8}
        expect: {result: [[1, 2], [3, 4]]}

  Requantize:
    base: [requantizing, saturating]
    doc: >-
      Turns integer sums into levels: `round(input * scale) + zero_point`, worked out in float32 and
      limited to the range of the zero point's type. A tie goes to the even number.
    inputs:
      scale: {<<: *scale, type: "float32[*shape]"}
      zero_point: *zero_point
    let:
      steps: cast(input, float32) * scale
    compute: clip(nearest, dtype_min(Q), dtype_max(Q))
    examples:
      - given: {input: [10, 14, 9000], scale: 0.25, zero_point: 1}
        types: {Q: uint8}
        expect: {result: [3, 5, 255]}

  RequantizeFixed:
    base: requantizing
    doc: >-
      Like `requantize` with the scale `multiplier / 2 ** shift`, but with integer arithmetic alone.
      The product has 64 bits and is rounded once, with ties going up. The shift is from 0 to 62.
    inputs:
      multiplier: int32[*shape]
      shift: {type: "int32[*shape]", domain: [0, 62]}
      zero_point: *zero_point
    let:
      bits: cast(shift, int64)
      half: right_shift(left_shift(1, bits), 1)
      level: right_shift(cast(input, int64) * multiplier + half, bits) + zero_point
    compute: minimum(maximum(level, dtype_min(Q)), dtype_max(Q))
    examples:
      - given: {input: [10, -10, 9000], multiplier: 1073741824, shift: 32, zero_point: 1}
        types: {Q: int8}
        expect: {result: [4, -1, 127]}

  FixedPoint:
    doc: >-
      Splits a scale into the `multiplier` and the `shift` that `requantize_fixed` takes. They are
      exact for magnitudes from `2 ** -32` to below `2 ** 31`, and the multiplier then has 31 bits.
    inputs:
      scale: {type: "float32[*shape]", domain: [0.001, 2]}
    let:
      wide: cast(scale, float64)
      # The logarithm of a power of two may fall just short of a whole number.
      exponent: floor(log(abs(wide)) / log(2) + 1e-9)
      bits: clip(30 - exponent, 0, 62)
    results:
      multiplier: int32[*shape]
      shift: int32[*shape]
    lower:
      multiplier: cast(clip(round(wide * 2 ** bits), dtype_min(int32), dtype_max(int32)), int32)
      shift: cast(bits, int32)
    examples:
      - given: {scale: [0.25, 0.75]}
        expect: {multiplier: [1073741824, 1610612736], shift: [32, 31]}

  QuantizedAdd:
    base: quantized_binary
    doc: Dequantizes two tensors, adds them, and quantizes the sum by `scale` and `zero_point`.
    compute: &sum quantize(left + right, scale, zero_point)
    lower: *sum
    examples:
      - given: &levels
          {lhs: [4, 100], lhs_scale: 0.5, lhs_zero: 2, rhs: [3, 100], rhs_scale: 2, rhs_zero: 0,
           scale: 1, zero_point: -1}
        expect: {result: [6, 127]}

  QuantizedMul:
    base: quantized_binary
    doc: >-
      Dequantizes two tensors, multiplies them, and quantizes the product by `scale` and
      `zero_point`.
    compute: &product quantize(left * right, scale, zero_point)
    lower: *product
    examples:
      - given: *levels
        expect: {result: [5, 127]}

  Lookup:
    doc: >-
      Replaces each byte by its entry in `table`. The first entry is for the least value of the
      type, which is 0 for uint8 and -128 for int8.
    types: {I: [int8, uint8], T: any}
    inputs:
      input: I[*shape]
      table: T[256]
    results:
      result: T[*shape]
    exact: true
    element: result[*i] = table[input[*i] - dtype_min(I)]
    lower: gather(table, cast(input, int32) - dtype_min(I))
    examples:
      - given: {input: [-128, 127], table: {shape: [256]}}
        types: {I: int8}
        expect: {result: {shape: [2]}}

rewrites:
  TransposeQuantizedWeights:
    match: transpose(dequantize(constant(x), constant(scale), constant(zero)), perm)
    shared: true
    let:
      moved: >-
        [
          transpose(reshape(each, lifted(each.shape, x.ndim)), perm) if each.ndim else each
          for each in [scale, zero]
        ]
    replace: dequantize(transpose(x, perm), moved[0], moved[1])
    examples:
      - given: {x: [[1, 2, 3], [4, 5, 6]], scale: [0.5, 1, 2], zero: 1, perm: [1, 0]}

  ReshapeQuantizedRows:
    doc: Weights with a scale for each row keep those when the rows are split into several axes.
    match: reshape(dequantize(constant(x), constant(scale), constant(zero)), shape)
    when:
      - x.ndim == 2 and scale.shape == (x.shape[0], 1) and (zero.ndim == 0 or zero.shape == scale.shape)
      - len(splits) > 0
    shared: true
    let:
      splits: "[at for at in range(result.ndim + 1) if prod(result.shape[:at]) == x.shape[0]]"
      rows: "[*result.shape[:splits[0]], *[1] * (result.ndim - splits[0])]"
    replace: >-
      dequantize(
        reshape(x, result.shape), reshape(scale, rows), reshape(zero, rows) if zero.ndim else zero
      )
    examples:
      - given: {x: [[1, 0], [0, 1], [1, 1], [0, 0]], scale: [[0.5], [1], [2], [4]], zero: 1, shape: [2, 2, 2]}

  GatherBeforeDequantize:
    doc: Only the rows that are picked from a quantized table are dequantized.
    match: gather(dequantize(x, scale, zero), indices, axis)
    when: result.size <= x.size
    let:
      at: axis % x.ndim
      full: "[reshape(each, lifted(each.shape, x.ndim)) for each in [scale, zero]]"
      picked: >-
        [
          reshape(each, []) if each.size == 1 else gather(each, indices, at) if each.shape[at] != 1
          else reshape(each, [*each.shape[:at], *[1] * indices.ndim, *each.shape[at + 1:]])
          for each in full
        ]
    replace: dequantize(gather(x, indices, at), picked[0], picked[1])
    shared: true
    examples:
      - given: {x: [[1, 2], [3, 4], [5, 6]], scale: [[0.5], [1], [2]], zero: 1, indices: [2, 0]}

  GatherBeforeDequantizeBlocks:
    match: gather(dequantize_blocks(x, scale, zero, size, along), indices, 0)
    when: along % x.ndim > 0 and result.size <= x.size
    replace: >-
      dequantize_blocks(
        gather(x, indices), gather(scale, indices), gather(zero, indices), size,
        along % x.ndim - x.ndim
      )
    shared: true
    examples:
      - given:
          {x: [[1, 1, 0], [0, 1, 1]], scale: [[0.5, 1], [2, 4]], zero: [[0, 1], [1, 0]], size: 2,
           indices: [1]}
