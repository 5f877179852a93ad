# Ops that Glow does not have, and that several of its ops are made of.
nodes:
  Iota:
    doc: The numbers from 0 up to `count`.
    members: {count: unsigned}
    results:
      result: int64[count]
    element: result[i] = i
    examples:
      - given: {count: 3}
        expect: {result: [0, 1, 2]}

  SegmentIds:
    doc: >-
      For each of `count` positions, the segment that it lies in. Past the last segment, that is the
      number of segments.
    types: {L: [int32, int64]}
    inputs:
      lengths: {type: "L[segments]", domain: [0, 3]}
    members: {count: unsigned}
    let:
      ends: minimum(cumsum(cast(lengths, int64), 0), count)
      zeros: splat([count + 1], 0, int64)
      marks: scatter_data(zeros, ends[:, None], splat([segments], 1, int64), cumulative=True)
    results:
      result: int64[count]
    lower: cumsum(marks[:count], 0)
    examples:
      - given: {lengths: [2, 0, 1], count: 4}
        expect: {result: [0, 0, 2, 3]}

  FloatOfBits:
    doc: The float16 or float32 whose bits an integer holds.
    inputs:
      bits: {type: "int64[*shape]", domain: [0, 30000]}
    members:
      dtype: {type: dtype, default: float32}
    let:
      width: 10 if dtype == float16 else 23
      top: 31 if dtype == float16 else 255
      fraction: bitwise_and(bits, 2 ** width - 1)
      exponent: bitwise_and(right_shift(bits, width), top)
      digits: cast(where(exponent == 0, fraction, fraction + 2 ** width), float64)
      finite: digits * 2.0 ** cast(maximum(exponent, 1) - (top // 2 + width), float64)
      size: where(exponent < top, finite, where(fraction == 0, inf, nan))
    results:
      result: float32[*shape]
    require:
      - dtype in [float16, float32]
    compute: cast(where(bits < (top + 1) * 2 ** width, size, -size), float32)
    examples:
      - given: {bits: [0x3C00, 0xC100, 0x7C00], dtype: float16}
        expect: {result: [1, -2.5, .inf]}

  Scramble:
    doc: The output function of the SplitMix64 generator, which spreads each bit over all.
    base: unary
    types: {T: uint64}
    let:
      once: bitwise_xor(input, right_shift(input, 30)) * 0xBF58476D1CE4E5B9
      twice: bitwise_xor(once, right_shift(once, 27)) * 0x94D049BB133111EB
    compute: bitwise_xor(twice, right_shift(twice, 31))
    examples:
      - given: {input: [0x9E3779B97F4A7C15]}
        expect: {result: [0xE220A8397B1DCDAF]}
