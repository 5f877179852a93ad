bases:
  weighted_rows:
    types: {I: [int32, int64], L: [int32, int64]}
    inputs:
      data: uint8[rows, width]
      weights: float32[n]
      indices: {type: "I[n]", domain: [0, rows - 1]}

  # A fused row has its bytes, and then its scale and its offset as float32.
  fused_rows:
    inputs:
      data: {type: "uint8[rows, width + 8]", domain: [0, 64]}

  by_lengths:
    inputs:
      lengths: {type: "L[segments]", domain: [0, "n // max(segments, 1)"]}
    results:
      result: float32[segments, width]

  split_tables:
    types: {I: [int32, int64]}
    inputs:
      dev_weights: {type: "uint8[_]", domain: [0, 60]}
      uvm_weights: {type: "uint8[_]", domain: [0, 60]}
      placements: {type: "int32[tables]", domain: [0, 3], doc: 1 and 2 mean `uvm_weights`.}
      table_starts: {type: "I[tables]", domain: [0, 2], doc: In bytes.}
      formats:
        type: uint8[tables]
        domain: [0, 4]
        doc: 0 is float32 and 1 is float16. 2, 3 and 4 are integers of 8, 4 and 2 bits.
      first_columns: {type: "I[tables + 1]", domain: [0, 0]}
      indices: {type: "I[n]", domain: [0, 1]}
      offsets: {type: "I[tables * batch + 1]", domain: [0, n]}
    members:
      total_dims: unsigned
      mode: {type: enum, cases: [sum, mean], default: sum}
    let:
      table: sum(first_columns[t] <= j for t in range(1, tables))
      bits: right_shift(32, int(formats[table]))
      # A row of integers starts with a scale and an offset as float16. Rows take 16 bytes at a time.
      header: 4 if bits <= 8 else 0
      columns: first_columns[table + 1] - first_columns[table]
      row: table_starts[table] + indices[k] * (((columns * bits + 7) // 8 + header + 15) // 16 * 16)
      bit: 8 * (row + header) + (j - first_columns[table]) * bits
      byte: int(uvm_weights[p] if placements[table] in [1, 2] else dev_weights[p])
      word: sum(left_shift(byte, 8 * (p - bit // 8)) for p in range(bit // 8, (bit + bits + 7) // 8))
      factors: sum(left_shift(byte, 8 * (p - row)) for p in range(row, row + 4))
      scale: float_of_bits(factors % 65536, float16)
      value: >-
        float_of_bits(word) if bits == 32 else float_of_bits(word, float16) if bits == 16
        else scale * (right_shift(word, bit % 8) % 2 ** bits) + float_of_bits(factors // 65536, float16)
      start: offsets[table * batch + b]
      end: offsets[table * batch + b + 1]
      total: sum(term for k in range(start, end))
    results:
      result: float32[batch, total_dims]
    element: result[b, j] = total / float(max(end - start, 1) if mode == "mean" else 1)

nodes:
  Embedding:
    doc: The rows of `weights` at `indices`. The index `pad_index`, if it is not negative, gives zeros.
    types: {T: float, I: [int32, int64]}
    inputs:
      weights: T[rows, width]
      indices: {type: "I[*picks]", domain: [0, rows - 1]}
    members:
      pad_index: {type: int, default: -1}
    results:
      result: T[*picks, width]
    exact: true
    element: result[*p, j] = 0 if 0 <= pad_index == indices[*p] else weights[indices[*p], j]
    examples:
      - given: {weights: [[1], [2]], indices: [1, 0], pad_index: 0}
        expect: {result: [[2], [0]]}

  BatchedUnaryEmbeddingsBags:
    doc: Sums bags of single numbers, from several tables that lie one after the other, for each task.
    types: {T: float, I: [int32, int64]}
    inputs:
      weights: T[tasks, rows, 1]
      table_offsets: {type: "I[tables + 1]", domain: [0, rows // 2]}
      offsets: {type: "I[tables * batch + 1]", domain: [0, n]}
      indices: {type: "I[n]", domain: [0, (rows - 1) // 2]}
    let:
      bag: t * batch + b
      term: weights[task, table_offsets[t] + indices[k], 0]
    results:
      result: T[tasks, batch, tables]
    element: result[task, b, t] = sum(term for k in range(offsets[bag], offsets[bag + 1]))
    examples:
      - given:
          {weights: [[[1], [2], [4]]], table_offsets: [0, 2, 3], offsets: [0, 2, 3], indices: [0, 1, 0]}
        expect: {result: [[[3, 4]]]}

  PermutePooledEmbeddings:
    doc: >-
      Reorders groups of columns. Group `t` of the result is group `order[t]` of the input.
      `starts` and `new_starts` say where the groups begin in each, and where the last one ends.
    types: {T: any, I: [int32, int64]}
    inputs:
      pooled: T[batch, width]
      starts: {type: "I[groups + 1]", domain: [0, 0]}
      order: {type: "I[groups]", domain: [0, groups - 1]}
      new_starts: {type: "I[groups + 1]", domain: [0, 0]}
    let:
      group: sum(new_starts[t] <= j for t in range(1, groups))
    results:
      result: T[batch, width]
    exact: true
    element: result[b, j] = pooled[b, starts[order[group]] + j - new_starts[group]]
    examples:
      - given: {pooled: [[1, 2, 3]], starts: [0, 1, 3], order: [1, 0], new_starts: [0, 2, 3]}
        expect: {result: [[2, 3, 1]]}

  RowwiseQuantizedSparseLengthsWeightedSum:
    base: [weighted_rows, by_lengths]
    doc: A `sparse_lengths_weighted_sum` of the rows `data[i] * scales[i] + offsets[i]`.
    inputs:
      scales: float32[rows]
      offsets: float32[rows]
    let:
      scaled: cast(gather(data, indices), float32) * gather(scales, indices)[:, None]
      picked: scaled + gather(offsets, indices)[:, None]
    lower: sparse_lengths_weighted_sum(picked, weights, iota(n), lengths)
    examples:
      - given: {data: [[1, 2]], weights: [2], indices: [0], lengths: [1], scales: [3], offsets: [1]}
        expect: {result: [[8, 14]]}

  FusedRows:
    base: fused_rows
    doc: The fused rows at `indices`, as floats. It is a helper, and not one of Glow's ops.
    types: {I: [int32, int64]}
    inputs:
      indices: {type: "I[n]", domain: [0, rows - 1]}
    let:
      scale: sum(left_shift(int(data[indices[k], width + p]), 8 * p) for p in range(4))
      offset: sum(left_shift(int(data[indices[k], width + 4 + p]), 8 * p) for p in range(4))
    results:
      result: float32[n, width]
    element: result[k, j] = data[indices[k], j] * float_of_bits(scale) + float_of_bits(offset)
    examples:
      - given: {data: &one_and_two_doubled [[1, 2, 0, 0, 0, 64, 0, 0, 0, 0]], indices: [0]}
        expect: {result: [[2, 4]]}

  FusedRowwiseQuantizedSparseLengthsWeightedSum:
    base: [weighted_rows, fused_rows, by_lengths]
    doc: A `sparse_lengths_weighted_sum` of rows of bytes that end in their scale and offset.
    lower: sparse_lengths_weighted_sum(fused_rows(data, indices), weights, iota(n), lengths)
    examples:
      - given: {data: *one_and_two_doubled, weights: [1, 2], indices: [0, 0], lengths: [2]}
        expect: {result: [[6, 12]]}

  FusedRowwiseQuantizedSparseLengthsSum:
    doc: A `sparse_lengths_sum` of rows of bytes that end in their scale and offset.
    types: {I: [int32, int64], L: [int32, int64]}
    inputs:
      data: {type: "uint8[rows, width + 8]", domain: [0, 64]}
      indices: {type: "I[n]", domain: [0, rows - 1]}
      lengths: {type: "L[segments]", domain: [0, "n // max(segments, 1)"]}
    results:
      result: float32[segments, width]
    lower: sparse_lengths_sum(fused_rows(data, indices), iota(n), lengths)
    examples:
      - given: {data: *one_and_two_doubled, indices: [0, 0], lengths: [2]}
        expect: {result: [[4, 8]]}

  EmbeddingBagByteRowwiseOffsets:
    base: [weighted_rows, fused_rows]
    doc: An `embedding_bag` of rows of bytes that end in their scale and offset.
    inputs:
      offsets: {type: "L[starts]", domain: [0, n]}
    members:
      has_end_offset: {type: bool, default: false}
    results:
      result: float32[starts - has_end_offset, width]
    require: [starts >= has_end_offset]
    lower: embedding_bag(fused_rows(data, indices), iota(n), offsets, weights, "sum", has_end_offset)
    examples:
      - given: {data: *one_and_two_doubled, weights: [1, 2], indices: [0, 0], offsets: [0, 1]}
        expect: {result: [[2, 4], [4, 8]]}

  IntNBitSplitEmbeddingBags:
    base: split_tables
    doc: Sums or averages a bag from each of several tables, each in its own format, side by side.
    let:
      term: value
    examples:
      - given: &two_tables
          dev_weights: [0, 0x40, 0, 0x3C, 0x21]
          uvm_weights: [0, 0x42]
          placements: [0, 1]
          table_starts: [0, 0]
          formats: [3, 1]
          first_columns: [0, 2, 3]
          indices: [0, 0, 0]
          offsets: [0, 1, 3]
          total_dims: 3
        expect: {result: [[3, 5, 6]]}

  IntNBitSplitEmbeddingWeightedBags:
    base: split_tables
    doc: The same, with each row times its weight.
    inputs:
      weights: float32[n]
    let:
      term: value * weights[k]
    examples:
      - given: {<<: *two_tables, weights: [2, 1, -2]}
        expect: {result: [[6, 10, -3]]}
