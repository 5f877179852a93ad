nodes:
  Einsum:
    doc: >-
      Sums products as an equation in NumPy's notation says, such as `bij,bjk->bik`. The operands
      are multiplied from left to right.
    types: {T: number}
    inputs:
      tensors: {type: "T[*_]", variadic: true}
    members: {equation: string}
    results: {result: inferred}
    infer: nodegen_runtime.ops.algebra.einsum_type
    lower: nodegen_runtime.ops.algebra.lower_einsum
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

  DFT:
    doc: >-
      The discrete Fourier transform of `n` complex numbers, each a real and an imaginary part.
      The inverse divides by `n`.
    method: fft
    types: {T: float}
    inputs:
      input: T[*batch, n, 2]
    members:
      inverse: {type: bool, default: false}
    results:
      result: T[*batch, n, 2]
    require:
      - n > 0
    kernel: nodegen_runtime.ops.algebra.fft
    gradient:
      input: fft(grad, not inverse) * (1 / n if inverse else n)
    examples:
      - given: {input: [[1, 0], [2, 1]]}
        expect: {result: [[3, 1], [-1, -1]]}

  MatMulInteger:
    doc: >-
      The exact product of 8-bit matrices, less their zero points: one for each row of `lhs` and
      each column of `rhs`. The axes before the last two broadcast.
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
    kernel: nodegen_runtime.ops.algebra.matmul_integer
    examples:
      - given: {lhs: [[101, 102]], rhs: [[13], [14]], lhs_zero: [100], rhs_zero: [10]}
        expect: {result: [[11]]}

instrs:
  Det:
    doc: Computes determinants.
    operands: {dest: out, src: in}
    verify:
      - same_element_type: [dest, src]
    auto_irgen: Det
    kernel: nodegen_runtime.ops.algebra.det
    gradient:
      original: [src]
      grads: [dest, src]
      kernel: nodegen_runtime.ops.algebra.det_grad
