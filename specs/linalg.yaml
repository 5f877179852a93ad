nodes:
  MatMul:
    doc: The product of the matrices in the last two axes. The axes before them broadcast.
    method: matmul
    types: {T: number}
    inputs:
      lhs: T[*batch, a, b]
      rhs: T[*batch, c, d]
    members:
      transpose_lhs: {type: bool, default: false}
      transpose_rhs: {type: bool, default: false}
    broadcast: true
    let:
      lhs_inner: a if transpose_lhs else b
      rhs_inner: d if transpose_rhs else c
    results:
      result: T[*batch, b if transpose_lhs else a, c if transpose_rhs else d]
    require:
      - lhs_inner == rhs_inner
    kernel: nodegen_runtime.ops.linalg.matmul
    gradient:
      lhs: >-
        matmul(rhs, grad, transpose_rhs, True) if transpose_lhs
        else matmul(grad, rhs, False, not transpose_rhs)
      rhs: >-
        matmul(grad, lhs, True, transpose_lhs) if transpose_rhs
        else matmul(lhs, grad, not transpose_lhs, False)
    examples:
      - given: {lhs: [[1, 2], [3, 4]], rhs: [[1], [10]]}
        expect: {result: [[21], [43]]}

  FullyConnected:
    doc: Multiplies the last axis by a matrix, and adds a bias.
    types: {T: float}
    inputs:
      input: T[*batch, k]
      weights: T[k, n]
      bias: {type: "T[n]", optional: true}
    let:
      product: reshape(reshape(input, [prod(batch), k]) @ weights, [*batch, n])
    results:
      result: T[*batch, n]
    kernel: nodegen_runtime.ops.linalg.fully_connected
    lower: product if bias is None else product + bias
    examples:
      - given: {input: [[1, 2]], weights: [[1, 0, 2], [0, 1, 1]], bias: [10, 20, 30]}
        expect: {result: [[11, 22, 34]]}
