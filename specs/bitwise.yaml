functions:
  clears_low_bits: nodegen_standard.functions.clears_low_bits

bases:
  bitwise:
    base: binary
    types: {T: int}

nodes:
  BitwiseAnd:
    base: bitwise
    doc: The bits that are set in both.
    commutative: true
    compute: bitwise_and(lhs, rhs)
    onnx: BitwiseAnd
    examples:
      - given: {lhs: [12, -1], rhs: [10, 5]}
        expect: {result: [8, 5]}

  BitwiseOr:
    base: bitwise
    doc: The bits that are set in either.
    commutative: true
    compute: bitwise_or(lhs, rhs)
    onnx: BitwiseOr
    examples:
      - given: {lhs: [12, 0], rhs: [10, 5]}
        expect: {result: [14, 5]}

  BitwiseXor:
    base: bitwise
    doc: The bits that are set in just one.
    commutative: true
    compute: bitwise_xor(lhs, rhs)
    onnx: BitwiseXor
    examples:
      - given: {lhs: [12, 5], rhs: [10, 5]}
        expect: {result: [6, 0]}

  BitwiseNot:
    base: unary
    doc: Inverts every bit.
    types: {T: int}
    compute: bitwise_not(input)
    onnx: BitwiseNot
    examples:
      - types: {T: uint8}
        given: {input: [0, 15]}
        expect: {result: [255, 240]}

  LeftShift:
    base: bitwise
    doc: >-
      Shifts the bits of `lhs` left by `rhs` places. A count that is negative, or at least the
      type's width, gives 0.
    method: bitwise_left_shift
    compute: left_shift(lhs, rhs)
    examples:
      - types: {T: uint8}
        given: {lhs: [1, 129, 1], rhs: [3, 1, 8]}
        expect: {result: [8, 2, 0]}

  RightShift:
    base: bitwise
    doc: >-
      Shifts the bits of `lhs` right by `rhs` places, and keeps the sign. A count that is negative,
      or at least the type's width, gives -1 for a negative `lhs` and else 0.
    method: bitwise_right_shift
    compute: right_shift(lhs, rhs)
    examples:
      - types: {T: int8}
        given: {lhs: [12, -7, -7], rhs: [2, 1, 8]}
        expect: {result: [3, -4, -1]}

  BitCast:
    base: unary
    doc: The same bits, read as another number type of the same width.
    method: bitcast
    types:
      T: [number, float8_e4m3fn, float8_e4m3fnuz, float8_e5m2, float8_e5m2fnuz, float8_e8m0fnu]
    members: {dtype: dtype}
    results:
      result: dtype[*shape]
    verify: nodegen_standard.kernels.bitwise.verify_bitcast
    kernel: nodegen_standard.kernels.bitwise.bitcast
    onnx: {op: BitCast, attributes: {dtype: to}}
    examples:
      - types: {T: int32}
        given: {input: [0, 1065353216], dtype: float32}
        expect: {result: [0, 1]}

# ONNX shifts only unsigned integers. These are the forms in which a file has the signed shifts.
rewrites:
  FloorDivisionAsShift:
    match: bitwise_and(x, constant(mask)) / constant(power)
    when: x.dtype in [int32, int64] and clears_low_bits(mask, power)
    replace: bitwise_right_shift(x, cast(round(log(cast(power, float64)) / log(2)), x.dtype))
    examples:
      - {given: {x: [9, -9], mask: [-4, -2], power: [4, 2]}, types: {T: int32}}

  ShiftLeftInOwnType:
    match: convert_to(bitwise_left_shift(convert_to(x, unsigned), constant(count)), dtype)
    when:
      - (unsigned == uint32 and dtype == int32) or (unsigned == uint64 and dtype == int64)
      - not is_float(x.dtype)
    replace: bitwise_left_shift(cast(x, dtype), cast(count, dtype))
    examples:
      - given:
          {x: {shape: [3], dtype: int8}, unsigned: uint32, count: {shape: [3], dtype: uint32},
           dtype: int32}
