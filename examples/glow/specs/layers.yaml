bases:
  along_axis:
    types: {T: float}
    inputs:
      input: T[*shape]
    members:
      axis: {type: unsigned, domain: [0, len(shape) - 1]}
    let:
      each: input[*i[:axis], k, *i[axis:]]
    results:
      result: T[*shape[:axis], *shape[axis + 1:]]
    require: [axis < len(shape)]

nodes:
  Gemm:
    doc: Computes `alpha * a @ b + beta * c`, where `a` and `b` may be transposed first.
    types: {T: float}
    inputs:
      a: T[_, _]
      b: T[_, _]
      c: {type: "T[*_]", optional: true}
    members:
      alpha: {type: float, default: 1}
      beta: {type: float, default: 1}
      transpose_a: {type: bool, default: false}
      transpose_b: {type: bool, default: false}
    let:
      shape: "[a.shape[transpose_a], b.shape[1 - transpose_b]]"
      product: alpha * matmul(a, b, transpose_a, transpose_b)
    results:
      result: T[*shape]
    require:
      - a.shape[1 - transpose_a] == b.shape[transpose_b]
      - c is None or broadcasts_to(c.shape, shape)
    lower: product if c is None else product + beta * c
    examples:
      - given: {a: [[1, 2]], b: [[3, 4]], c: [1], alpha: 2, transpose_b: true}
        expect: {result: [[23]]}

  VectorNorm:
    base: along_axis
    doc: The `p`-norm along an axis.
    members:
      p: {type: unsigned, default: 2, domain: [1, 3]}
    let:
      total: sum(each * each if p == 2 else abs(each) ** p for k in range(shape[axis]))
    require: [p > 0]
    element: result[*i] = sqrt(total) if p == 2 else total ** (1 / p)
    examples:
      - given: {input: [[3, 4]], axis: 1}
        expect: {result: [5]}

  BatchedReduceSumSquare:
    base: along_axis
    doc: The sum of the squares along an axis.
    element: result[*i] = sum(each * each for k in range(shape[axis]))
    examples:
      - given: {input: [[3, 4]], axis: 1}
        expect: {result: [25]}

  MeanVarNormalization:
    doc: Moves a running mean and variance towards those of each channel, by the share `momentum`.
    types: {T: float}
    inputs:
      input: T[*shape]
      mean: T[c]
      variance: T[c]
    members:
      axis: {type: unsigned, default: 1, domain: [0, len(shape) - 1]}
      momentum: {type: float, default: 0.9, domain: [0, 1]}
    let:
      others: "[other for other in range(len(shape)) if other != axis]"
      centred: input - mean(input, others, keepdims=True)
    results:
      new_mean: T[c]
      new_variance: T[c]
    require: ["axis < len(shape) and shape[axis] == c"]
    lower:
      new_mean: momentum * mean(input, others) + (1 - momentum) * mean
      new_variance: momentum * mean(centred * centred, others) + (1 - momentum) * variance
    examples:
      - given: {input: [[1], [5]], mean: [1], variance: [2], momentum: 0.5}
        expect: {new_mean: [2], new_variance: [3]}

  Regression:
    base: unary
    doc: The input itself. Its gradient is that of half the squared distance to `expected`.
    inputs:
      expected: T[*shape]
    lower: input
    gradient: {input: input - expected, expected: 0}
    surrogate_gradient: true
    examples:
      - given: {input: [1, 2], expected: [0, 0]}
        expect: {result: [1, 2]}

  LSTMUnit:
    doc: One step of an LSTM. `gates` holds the input, forget, cell and output gates side by side.
    types: {T: float}
    inputs:
      gates: T[batch, 4 * h]
      cell: T[batch, h]
    results:
      new_cell: T[batch, h]
      new_hidden: T[batch, h]
    lower:
      new_cell: sigmoid(gates[:, h:2 * h]) * cell + sigmoid(gates[:, :h]) * tanh(gates[:, 2 * h:3 * h])
      new_hidden: tanh(new_cell) * sigmoid(gates[:, 3 * h:])
    examples:
      - given: {gates: [[0, 0, 0, 0]], cell: [[2]]}
        expect: {new_cell: [[1]], new_hidden: [[0.38079708]]}
