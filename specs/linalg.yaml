nodes:
  MatMul:
    doc: >-
      The product of the matrices in the last two axes. The axes before them broadcast.
      `transpose_lhs` and `transpose_rhs` swap the last two axes of that operand first.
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
      left: lhs[*n, k, i] if transpose_lhs else lhs[*n, i, k]
      right: rhs[*n, j, k] if transpose_rhs else rhs[*n, k, j]
      # A matrix that the whole batch shares gets its gradient from one product over all rows.
      is_shared: rhs.ndim == 2 and lhs.ndim > 2 and not transpose_lhs
      rows: reshape(lhs, [prod(lhs.shape[:-1]), b]) if is_shared else lhs
      grad_rows: reshape(grad, [prod(lhs.shape[:-1]), grad.shape[-1]]) if is_shared else grad
    results:
      result: T[*batch, b if transpose_lhs else a, c if transpose_rhs else d]
    require:
      - lhs_inner == rhs_inner
    element: result[*n, i, j] = sum(left * right for k in range(lhs_inner))
    kernel: nodegen_standard.kernels.linalg.matmul
    gradient:
      lhs: >-
        matmul(rhs, grad, transpose_rhs, True) if transpose_lhs
        else matmul(grad, rhs, False, not transpose_rhs)
      rhs: >-
        matmul(grad_rows, rows, True, transpose_lhs) if transpose_rhs
        else matmul(rows, grad_rows, not transpose_lhs, False)
    examples:
      - given: {lhs: [[1, 2], [3, 4]], rhs: [[1], [10]]}
        expect: {result: [[21], [43]]}

  FullyConnected:
    doc: Computes `input @ weights + bias`, along the last axis of `input`.
    types: {T: float}
    inputs:
      input: T[*batch, k]
      weights: T[k, n]
      bias: {type: "T[n]", optional: true}
    let:
      product: reshape(reshape(input, [prod(batch), k]) @ weights, [*batch, n])
    results:
      result: T[*batch, n]
    element: >-
      result[*b, j] = sum(input[*b, i] * weights[i, j] for i in range(k))
      + (0 if bias is None else bias[j])
    kernel: nodegen_standard.kernels.linalg.fully_connected
    lower: product if bias is None else product + bias
    examples:
      - given: {input: [[1, 2]], weights: [[1, 0, 2], [0, 1, 1]], bias: [10, 20, 30]}
        expect: {result: [[11, 22, 34]]}

  MatMulInteger:
    doc: >-
      The product of 8-bit matrices as exact int32 sums. Their zero points are subtracted first: one
      for each row of `lhs`, and one for each column of `rhs`. The axes before the last two
      broadcast.
    method: matmul_integer
    types: {A: [int8, uint8], B: [int8, uint8]}
    inputs:
      lhs: A[*batch, m, k]
      rhs: B[*batch, k, n]
      lhs_zero: A[*batch, m]
      rhs_zero: B[*batch, n]
    broadcast: true
    results:
      result: int32[*batch, m, n]
    element: >-
      result[*b, i, j] =
      sum((lhs[*b, i, p] - lhs_zero[*b, i]) * (rhs[*b, p, j] - rhs_zero[*b, j]) for p in range(k))
    kernel: nodegen_standard.kernels.integer_products.matmul_integer
    examples:
      - given: {lhs: [[101, 102]], rhs: [[13], [14]], lhs_zero: [100], rhs_zero: [10]}
        expect: {result: [[11]]}

  Einsum:
    doc: >-
      Sums products as an equation in NumPy's notation says, such as `bij,bjk->bik`. The operands
      are multiplied from left to right.
    types: {T: number}
    inputs:
      tensors: {type: "T[*_]", variadic: true}
    members: {equation: string}
    results: {result: inferred}
    infer: nodegen_standard.rewrites.einsum.einsum_type
    lower: nodegen_standard.rewrites.einsum.lower_einsum
    onnx: Einsum
    examples:
      - given: {tensors: [[[1, 2], [3, 4]], [1, 10]], equation: "ij,j->i"}
        expect: {result: [21, 43]}
      - given: {tensors: [[[1, 2], [3, 4]]], equation: ii}
        expect: {result: 5}

  Det:
    doc: The determinant of the matrices in the last two axes.
    types: {T: float}
    inputs:
      input: T[*batch, n, n]
    results:
      result: T[*batch]
    gradient: instr
    onnx: Det
    examples:
      - given: {input: [[1, 2], [3, 4]]}
        expect: {result: -2}

instrs:
  Det:
    doc: Computes determinants.
    operands: {dest: out, src: in}
    verify:
      - same_element_type: [dest, src]
    auto_irgen: Det
    kernel: nodegen_standard.kernels.linalg.det
    gradient:
      original: [src]
      grads: [dest, src]
      kernel: nodegen_standard.kernels.linalg.det_grad
