bases:
  sparse_lengths:
    types: {T: float, I: [int32, int64], L: [int32, int64]}
    results:
      result: T[segments, *row]
    let:
      # A negative length is an error, so it becomes one that reads past the indices.
      counts: where(lengths < 0, n + 1, minimum(cast(lengths, int64), n + 1))
      offsets: concat([splat([1], 0, int64), cumsum(counts, 0)])
    gradient: instr

nodes:
  SparseLengthsSum:
    base: sparse_lengths
    doc: >-
      Looks up the rows `data[indices]`, and sums consecutive runs of them. Run `i` has `lengths[i]`
      rows. Indices that are left over are padding, and are not read.
    inputs:
      data: T[rows, *row]
      indices: I[n]
      lengths: L[segments]
    lower: embedding_bag(data, indices, offsets, has_end_offset=True)
    examples:
      - given: {data: [[1, 2], [3, 4], [5, 6]], indices: [2, 0, 2], lengths: [2, 0, 1]}
        expect: {result: [[6, 8], [0, 0], [5, 6]]}

  SparseLengthsWeightedSum:
    base: sparse_lengths
    doc: >-
      Like `sparse_lengths_sum`, but first multiplies the row for each index by its entry in
      `weights`.
    inputs:
      data: T[rows, *row]
      weights: T[n]
      indices: I[n]
      lengths: L[segments]
    lower: embedding_bag(data, indices, offsets, weights, has_end_offset=True)
    examples:
      - given: {data: [[1, 2], [3, 4]], weights: [2, 1, -1], indices: [1, 0, 1], lengths: [2, 1]}
        expect: {result: [[7, 10], [-3, -4]]}

  EmbeddingBag:
    doc: >-
      Row `b` combines the rows of `data` that `indices[offsets[b]:offsets[b + 1]]` names, each
      times its weight. An empty bag gives zeros.
    types: {T: float, I: [int32, int64], L: [int32, int64]}
    inputs:
      data: T[rows, *row]
      indices: {type: "I[n]", domain: [0, rows - 1]}
      offsets: {type: "L[starts]", domain: [0, n]}
      weights: {type: "T[n]", optional: true}
    members:
      mode: {type: enum, cases: [sum, mean, max], default: sum}
      has_end_offset:
        type: bool
        default: false
        doc: If true, the last offset ends the last bag. If false, that bag runs to the end.
    let:
      start: offsets[b]
      end: offsets[b + 1] if b + 1 < starts else n
      term: data[indices[k], *r] if weights is None else data[indices[k], *r] * weights[k]
      total: sum(term for k in range(start, end))
      combined: >-
        total if mode == "sum" else total / float(end - start) if mode == "mean"
        else max(term for k in range(start, end))
    results:
      result: T[starts - has_end_offset, *row]
    require:
      - starts >= has_end_offset
    element: result[b, *r] = combined if start < end else 0
    examples:
      - given: {data: [[1, 2], [3, 4]], indices: [1, 0, 1], offsets: [0, 2, 2], weights: [2, 1, -1]}
        expect: {result: [[7, 10], [0, 0], [-3, -4]]}
      - given: {data: [1, 5], indices: [0, 1, 1], offsets: [0, 2], mode: mean, has_end_offset: true}
        expect: {result: [3]}

  BatchedPairwiseDotProduct:
    doc: The dot product of the rows of each pair of tensors, in the order (1,0), (2,0), (2,1), ...
    types: {T: float}
    inputs:
      tensors: {type: "T[batch, d]", variadic: true}
    results:
      result: T[batch, len(tensors) * (len(tensors) - 1) // 2]
    let:
      products: >-
        [
          sum(tensors[later] * tensors[earlier], [1], True)
          for later in range(len(tensors)) for earlier in range(later)
        ]
    lower: concat(products, 1) if len(tensors) > 1 else splat([batch, 0], 0, T)
    gradient: instr
    examples:
      - given: {tensors: [[[1, 2]], [[3, 4]], [[0, -1]]]}
        expect: {result: [[11, -2, -4]]}

instrs:
  SparseLengthsSum:
    doc: Sums runs of looked-up rows.
    operands: {dest: out, data: in, indices: in, lengths: in}
    verify:
      - same_element_type: [dest, data]
    auto_irgen: SparseLengthsSum
    kernel: nodegen_standard.kernels.recommendation.lengths_sum
    gradient:
      original: [indices, lengths]
      grads: [dest, data]
      kernel: nodegen_standard.kernels.recommendation.lengths_sum_grad

  SparseLengthsWeightedSum:
    doc: Sums runs of looked-up rows, each times its weight.
    operands: {dest: out, data: in, weights: in, indices: in, lengths: in}
    verify:
      - same_element_type: [dest, data, weights]
      - same_shape: [weights, indices]
    auto_irgen: SparseLengthsWeightedSum
    kernel: nodegen_standard.kernels.recommendation.weighted_sum
    gradient:
      original: [data, weights, indices, lengths]
      grads: [dest, data, weights]
      optional: [data, weights]
      kernel: nodegen_standard.kernels.recommendation.weighted_sum_grad

  BatchedPairwiseDotProduct:
    doc: Multiplies the rows of each pair of tensors.
    operands:
      dest: out
      tensors: {kind: in, variadic: true}
    verify:
      - same_element_type: [dest, tensors]
    auto_irgen: BatchedPairwiseDotProduct
    kernel: nodegen_standard.kernels.recommendation.pairwise_dot
    gradient:
      original: [tensors]
      grads: [dest, tensors]
      kernel: nodegen_standard.kernels.recommendation.pairwise_dot_grad
