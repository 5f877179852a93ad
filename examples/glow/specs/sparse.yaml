# Lengths cut a list into segments, one after the other. They must not be negative.
bases:
  segmented:
    types: {L: [int32, int64]}
    inputs:
      lengths: {type: "L[segments]", domain: [0, 2]}

nodes:
  NonZero:
    doc: The positions of the first `count` true elements, and then zeros.
    inputs:
      condition: bool[n]
    members: {count: unsigned}
    let:
      before: cumsum(cast(condition, int64), 0, exclusive=True)
      slots: where(condition, minimum(before, count), count)
      found: scatter_data(splat([count + 1], 0, int64), slots[:, None], iota(n))
    results:
      result: int32[count, 1]
    lower: cast(found[:count, None], int32)
    examples:
      - given: {condition: [false, true, true], count: 3}
        expect: {result: [[1], [2], [0]]}

  LengthsSum:
    doc: Row `i` sums the next `lengths[i]` rows of `data`.
    types: {T: float, L: [int32, int64]}
    inputs:
      data: T[n, *row]
      lengths: {type: "L[segments]", domain: [0, "n // max(segments, 1)"]}
    results:
      result: T[segments, *row]
    lower: sparse_lengths_sum(data, iota(n), lengths)
    examples:
      - given: {data: [1, 2, 4], lengths: [2, 0, 1]}
        expect: {result: [3, 0, 4]}

  LengthsToRanges:
    base: segmented
    doc: The start and the length of each segment.
    results:
      result: L[segments, 2]
    lower: concat([cumsum(lengths, 0, exclusive=True)[:, None], lengths[:, None]], 1)
    examples:
      - given: {lengths: [2, 0, 3]}
        expect: {result: [[0, 2], [2, 0], [2, 3]]}

  LengthsRangeFill:
    base: segmented
    doc: For each of `count` positions, its place in its segment, and 0 past the last one.
    members: {count: unsigned}
    let:
      ids: segment_ids(lengths, count)
      starts: cumsum(pad(lengths, [1, 0]), 0)
    results:
      result: L[count]
    lower: where(ids < segments, cast(iota(count), L) - gather(starts, ids), 0)
    examples:
      - given: {lengths: [2, 3], count: 6}
        expect: {result: [0, 1, 0, 1, 2, 0]}

  BatchSparseToDense:
    base: segmented
    doc: A row for each segment, with its `values` at its `indices` and `default_value` elsewhere.
    types: {T: float}
    inputs:
      indices: {type: "L[n]", domain: [0, dense_last_dim - 1]}
      values: T[n]
    members:
      dense_last_dim: {type: unsigned, domain: [1, 5]}
      default_value: {type: float, default: 0}
    let:
      places: concat([segment_ids(lengths, n)[:, None], cast(indices, int64)[:, None]], 1)
      empty: splat([segments + 1, dense_last_dim], default_value, T)
    results:
      result: T[segments, dense_last_dim]
    lower: scatter_data(empty, places, values)[:segments]
    examples:
      - given: {lengths: [1, 2], indices: [1, 2, 0], values: [5, 6, 7], dense_last_dim: 3}
        expect: {result: [[0, 5, 0], [7, 0, 6]]}

  SparseToDenseMask:
    base: segmented
    doc: For each segment and each id in `mask`, the value with that id, or `default_value`.
    types: {T: any}
    inputs:
      lengths: {type: "L[segments]", domain: [0, "n // max(segments, 1)"]}
      indices: {type: "L[n]", domain: [0, 3]}
      values: T[n, *row]
      default_value: T[*row]
    members: {mask: ints}
    let:
      start: sum(lengths[earlier] for earlier in range(b))
      found: max(k for k in range(start, start + lengths[b]) if indices[k] == mask[m])
    results:
      result: T[segments, len(mask), *row]
    exact: true
    element: result[b, m, *r] = values[found, *r] if found >= 0 else default_value[*r]
    examples:
      - given: {lengths: [2, 1], indices: [7, 3, 3], values: [1, 2, 4], default_value: 9, mask: [3, 7]}
        expect: {result: [[2, 1], [4, 9]]}

  SparseLabelSplit:
    base: segmented
    doc: >-
      Sorts values by their labels, each of which must come equally often. It gives each label's
      values, their segments, and for each value how many of its label came before it.
    types: {T: float}
    inputs:
      labels: {type: "L[n]", domain: [0, num_labels - 1]}
      values: T[n]
    members:
      num_labels: {type: unsigned, domain: [1, 2]}
    let:
      shape: "[num_labels, n // num_labels]"
      column: cast(labels, int64)[:, None]
      counts: cumsum(cast(column == iota(num_labels), int64), 0, exclusive=True)
      ranks: gather_elements(counts, column, 1)
      places: concat([column, ranks], 1)
    results:
      label_values: T[*shape]
      example_ids: int32[*shape]
      gradient_offset_map: int32[n]
    require: [num_labels > 0 and n % num_labels == 0]
    lower:
      label_values: scatter_data(splat(shape, 0, T), places, values)
      example_ids: scatter_data(splat(shape, 0, int32), places, cast(segment_ids(lengths, n), int32))
      gradient_offset_map: cast(ranks[:, 0], int32)
    examples:
      - given: {lengths: [1, 3], labels: [1, 0, 1, 0], values: [5, 6, 7, 8], num_labels: 2}
        expect:
          label_values: [[6, 8], [5, 7]]
          example_ids: [[1, 1], [0, 1]]
          gradient_offset_map: [0, 0, 1, 1]

  BatchOneHot:
    doc: >-
      Compares each column of `data` with the next `lengths[column]` of the `values`, giving 1 or 0.
    types: {T: number, L: [int32, int64]}
    inputs:
      data: T[batch, columns]
      lengths: {type: "L[columns]", domain: ["n / max(columns, 1)", n]}
      values: T[n]
    results:
      result: T[batch, n]
    lower: cast(gather(data, segment_ids(lengths, n), 1) == values, T)
    examples:
      - given: {data: [[5, 1]], lengths: [2, 1], values: [4, 5, 1]}
        expect: {result: [[0, 1, 1]]}

  GatherRanges:
    doc: >-
      Joins the runs of `data` that `ranges` gives as a start and a length, and fills up to `count`
      with zeros. It also gives how many elements each example has.
    types: {T: any, L: [int32, int64]}
    inputs:
      data: T[n]
      ranges: {type: "L[examples, runs, 2]", domain: [0, n // 2]}
    members: {count: unsigned}
    let:
      flat: reshape(ranges, [examples * runs, 2])
      ids: segment_ids(flat[:, 1], count)
      sources: gather(pad(flat[:, 0], [0, 1]), ids) + lengths_range_fill(flat[:, 1], count)
    results:
      output: T[count]
      lengths: L[examples]
    require: [n > 0]
    lower:
      output: where(ids < examples * runs, gather(data, sources), 0)
      lengths: sum(ranges[:, :, 1], [1])
    examples:
      - given: {data: [1, 2, 3, 4], ranges: [[[2, 2], [0, 1]]], count: 4}
        expect: {output: [3, 4, 1, 0], lengths: [3]}

  FillExamplesWithIndicator:
    doc: The rows of `data` in turn where `indicator` is not 0, and zeros where it is.
    types: {T: number, I: [int32, int64]}
    inputs:
      data: T[_, *row]
      indicator: I[n]
    let:
      is_given: cast(indicator != 0, int64)
      table: concat([splat([1, *row], 0, T), data])
    results:
      result: T[n, *row]
    lower: gather(table, cumsum(is_given, 0) * is_given)
    examples:
      - given: {data: [5, 6], indicator: [0, 1, 0, 1]}
        expect: {result: [0, 5, 0, 6]}

  IndexAdd:
    doc: The input, with `alpha` times each slice of `source` added at its index along `dim`.
    types: {T: float, I: [int32, int64]}
    inputs:
      input: T[*shape]
      index: {type: "I[n]", domain: [0, "shape[dim] - 1"]}
      source: T[*given]
    members:
      dim: {type: int, default: 0}
      alpha: {type: float, default: 1}
    let:
      at: axis_index(dim, len(shape))
      order: "[at, *range(at), *range(at + 1, len(shape))]"
      slices: transpose(alpha * source, order)
      added: scatter_data(transpose(input, order), index[:, None], slices, cumulative=True)
    results:
      result: T[*shape]
    require: ["given == [*shape[:at], n, *shape[at + 1:]]"]
    lower: transpose(added, inverse_perm(order))
    examples:
      - given: {input: [[1, 1]], index: [1, 1], source: [[2, 3]], dim: 1, alpha: 10}
        expect: {result: [[1, 51]]}
