nodes:
  Add:
    base: binary
    doc: The sum.
    types: {T: number}
    commutative: true
    compute: lhs + rhs
    gradient:
      lhs: grad
      rhs: grad
    onnx: Add
    examples:
      - given: {lhs: [[1, 2], [3, 4]], rhs: [10, 20]}
        expect: {result: [[11, 22], [13, 24]]}

  Sub:
    base: binary
    doc: The difference.
    types: {T: number}
    compute: lhs - rhs
    gradient:
      lhs: grad
      rhs: -grad
    onnx: Sub
    examples:
      - given: {lhs: [5, 2], rhs: [1, 3]}
        expect: {result: [4, -1]}

  Mul:
    base: binary
    doc: The product.
    types: {T: number}
    commutative: true
    compute: lhs * rhs
    gradient:
      lhs: grad * rhs
      rhs: grad * lhs
    onnx: Mul
    examples:
      - given: {lhs: [2, 3], rhs: [4, -1]}
        expect: {result: [8, -3]}

  Div:
    base: binary
    doc: The quotient. For integers it rounds towards zero, and division by 0 gives 0.
    types: {T: number}
    compute: lhs / rhs
    gradient:
      lhs: grad / rhs
      rhs: -(grad / rhs) * result
    onnx: Div
    examples:
      - given: {lhs: [1, -7], rhs: [4, 2]}
        expect: {result: [0.25, -3.5]}
      - types: {T: int32}
        given: {lhs: [7, -7], rhs: [2, 2]}
        expect: {result: [3, -3]}

  Pow:
    base: binary
    doc: Raises `lhs` to the power `rhs`.
    types: {T: number}
    compute: lhs ** rhs
    gradient:
      lhs: grad * rhs * lhs ** where(rhs == 0, 1, rhs - 1)
      rhs: grad * result * log(where(lhs == 0, 1, lhs))
    examples:
      - given: {lhs: [2, 9], rhs: [3, 0.5]}
        expect: {result: [8, 3]}

  Remainder:
    base: binary
    doc: The remainder that has the sign of `rhs`, as Python's `%` gives it.
    types: {T: number}
    compute: lhs % rhs
    gradient:
      lhs: grad
      rhs: -grad * round((lhs - result) / rhs)
    examples:
      - given: {lhs: [7, -7], rhs: [3, 3]}
        expect: {result: [1, 2]}

  Fmod:
    base: binary
    doc: The remainder that has the sign of `lhs`, as C's `fmod` gives it.
    types: {T: number}
    compute: fmod(lhs, rhs)
    gradient:
      lhs: grad
      rhs: -grad * round((lhs - result) / rhs)
    examples:
      - given: {lhs: [7, -7], rhs: [3, 3]}
        expect: {result: [1, -1]}

  Max:
    base: binary
    doc: The larger element, or NaN if either is NaN. Equal elements each get half the gradient.
    method: maximum
    types: {T: number}
    commutative: true
    compute: maximum(lhs, rhs)
    let: &ties_share
      share: where(lhs == rhs, grad / 2, grad)
    exact: true
    gradient:
      lhs: where(lhs < rhs, 0, share)
      rhs: where(rhs < lhs, 0, share)
    examples:
      - given: {lhs: [1, 5], rhs: [3, 2]}
        expect: {result: [3, 5]}

  Min:
    base: binary
    doc: The smaller element, or NaN if either is NaN. Equal elements each get half the gradient.
    method: minimum
    types: {T: number}
    commutative: true
    compute: minimum(lhs, rhs)
    let: *ties_share
    exact: true
    gradient:
      lhs: where(lhs > rhs, 0, share)
      rhs: where(rhs > lhs, 0, share)
    examples:
      - given: {lhs: [1, 5], rhs: [3, 2]}
        expect: {result: [1, 2]}

  Neg:
    base: unary
    doc: The negation.
    types: {T: number}
    compute: -input
    exact: true
    gradient:
      input: -grad
    onnx: Neg
    examples:
      - given: {input: [1, -2]}
        expect: {result: [-1, 2]}

  Abs:
    base: unary
    doc: The absolute value.
    types: {T: number}
    compute: abs(input)
    exact: true
    gradient:
      input: grad * sign(input)
    onnx: Abs
    examples:
      - given: {input: [1, -2]}
        expect: {result: [1, 2]}

  Sign:
    base: unary
    doc: The sign, which is -1, 0 or 1.
    types: {T: number}
    compute: sign(input)
    gradient:
      input: 0
    onnx: Sign
    examples:
      - given: {input: [-3, 0, 2]}
        expect: {result: [-1, 0, 1]}

  Reciprocal:
    base: unary
    doc: One over each element.
    compute: 1 / input
    gradient:
      input: -grad * result * result
    onnx: Reciprocal
    examples:
      - given: {input: [2, -4]}
        expect: {result: [0.5, -0.25]}

  Floor:
    base: unary
    doc: Rounds down.
    compute: floor(input)
    gradient:
      input: 0
    onnx: Floor
    examples:
      - given: {input: [1.5, -1.5]}
        expect: {result: [1, -2]}

  Ceil:
    base: unary
    doc: Rounds up.
    compute: ceil(input)
    gradient:
      input: 0
    onnx: Ceil
    examples:
      - given: {input: [1.5, -1.5]}
        expect: {result: [2, -1]}

  Round:
    base: unary
    doc: Rounds to the nearest integer. A tie goes to the even one.
    compute: round(input)
    gradient:
      input: 0
    onnx: Round
    examples:
      - given: {input: [0.5, 1.5, -2.7]}
        expect: {result: [0, 2, -3]}

  Truncate:
    base: unary
    doc: Rounds towards zero.
    method: trunc
    compute: trunc(input)
    gradient:
      input: 0
    examples:
      - given: {input: [1.7, -1.7]}
        expect: {result: [1, -1]}
