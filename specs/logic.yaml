bases:
  comparison:
    base: binary
    types: {T: number}
    results:
      result: bool[*shape]
  connective:
    base: binary
    types: {T: bool}
    commutative: true
  classification:
    base: unary
    results:
      result: bool[*shape]

nodes:
  CmpEQ:
    base: comparison
    doc: Whether the elements are equal.
    method: eq
    types: {T: any}
    commutative: true
    compute: lhs == rhs
    onnx: Equal
    examples:
      - given: {lhs: [1, 2, 3], rhs: [2, 2, 2]}
        expect: {result: [false, true, false]}

  CmpNEQ:
    base: comparison
    doc: Whether the elements differ.
    method: ne
    types: {T: any}
    commutative: true
    compute: lhs != rhs
    examples:
      - given: {lhs: [1, 2, 3], rhs: [2, 2, 2]}
        expect: {result: [true, false, true]}

  CmpLT:
    base: comparison
    doc: Whether `lhs` is less than `rhs`.
    method: lt
    compute: lhs < rhs
    onnx: Less
    examples:
      - given: {lhs: [1, 2, 3], rhs: [2, 2, 2]}
        expect: {result: [true, false, false]}

  CmpLTE:
    base: comparison
    doc: Whether `lhs` is less than or equal to `rhs`.
    method: le
    compute: lhs <= rhs
    onnx: LessOrEqual
    examples:
      - given: {lhs: [1, 2, 3], rhs: [2, 2, 2]}
        expect: {result: [true, true, false]}

  Greater:
    base: comparison
    doc: Whether `lhs` is greater than `rhs`.
    method: gt
    compute: lhs > rhs
    onnx: Greater
    examples:
      - given: {lhs: [1, 2, 3], rhs: [2, 2, 2]}
        expect: {result: [false, false, true]}

  GreaterOrEqual:
    base: comparison
    doc: Whether `lhs` is greater than or equal to `rhs`.
    method: ge
    compute: lhs >= rhs
    onnx: GreaterOrEqual
    examples:
      - given: {lhs: [1, 2, 3], rhs: [2, 2, 2]}
        expect: {result: [false, true, true]}

  And:
    base: connective
    doc: Whether both are true.
    method: logical_and
    compute: lhs & rhs
    onnx: And
    examples:
      - given: {lhs: [false, true, true], rhs: [false, false, true]}
        expect: {result: [false, false, true]}

  Or:
    base: connective
    doc: Whether either is true.
    method: logical_or
    compute: lhs | rhs
    onnx: Or
    examples:
      - given: {lhs: [false, true, true], rhs: [false, false, true]}
        expect: {result: [false, true, true]}

  Xor:
    base: connective
    doc: Whether just one is true.
    method: logical_xor
    compute: lhs ^ rhs
    onnx: Xor
    examples:
      - given: {lhs: [false, true, true], rhs: [false, false, true]}
        expect: {result: [false, true, false]}

  Not:
    base: unary
    doc: The opposite truth value.
    method: logical_not
    types: {T: bool}
    compute: ~input
    onnx: Not
    examples:
      - given: {input: [true, false]}
        expect: {result: [false, true]}

  IsNaN:
    base: classification
    doc: Whether the element is NaN.
    method: isnan
    compute: isnan(input)
    onnx: IsNaN
    examples:
      - given: {input: [1, .nan]}
        expect: {result: [false, true]}

  IsInf:
    base: classification
    doc: Whether the element is infinite, of either sign.
    method: isinf
    compute: isinf(input)
    examples:
      - given: {input: [1, -.inf]}
        expect: {result: [false, true]}

  Select:
    doc: Takes `lhs` where `condition` is true and `rhs` elsewhere.
    method: where
    types: {T: storable}
    inputs:
      condition: bool[*shape]
      lhs: T[*shape]
      rhs: T[*shape]
    results:
      result: T[*shape]
    compute: where(condition, lhs, rhs)
    exact: true
    gradient:
      lhs: where(condition, grad, 0)
      rhs: where(condition, 0, grad)
    onnx: Where
    examples:
      - given: {condition: [true, false], lhs: [1, 2], rhs: [3, 4]}
        expect: {result: [1, 4]}

  ConvertTo:
    base: unary
    doc: >-
      Converts to another element type. A float that becomes an integer rounds towards zero and
      saturates, and NaN becomes 0.
    types: {T: storable}
    members: {dtype: dtype}
    results:
      result: dtype[*shape]
    compute: cast(input, dtype)
    gradient:
      input: convert_to(grad, T)
    examples:
      - given: {input: [1.5, -2.5], dtype: int32}
        expect: {result: [1, -2]}
      - given: {input: [-2, 300, .nan], dtype: uint8}
        expect: {result: [0, 255, 0]}
