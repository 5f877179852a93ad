nodes:
  Gather:
    doc: The slices of `data` at `indices` along an axis. A negative index counts from the end.
    types: {T: storable, I: [int32, int64]}
    inputs:
      data: T[*shape]
      indices: I[*picks]
    members:
      axis: {type: int, default: 0}
    let:
      at: axis_index(axis, len(shape))
      given: indices[*i[at:at + len(picks)]]
      pick: given + shape[at] if -shape[at] <= given < 0 else given
    results:
      result: T[*shape[:at], *picks, *shape[at + 1:]]
    exact: true
    element: result[*i] = data[*i[:at], pick, *i[at + len(picks):]]
    gradient: instr
    onnx: Gather
    examples:
      - given: {data: [[1, 2], [3, 4], [5, 6]], indices: [2, 0, -1]}
        expect: {result: [[5, 6], [1, 2], [5, 6]]}

  GatherElements:
    doc: >-
      Picks one element of `data` for each element of `indices`. For a matrix and `axis=1`,
      `result[i, j]` is `data[i, indices[i, j]]`. A negative index counts from the end.
    types: {T: any, I: [int32, int64]}
    inputs:
      data: T[*shape]
      indices: I[*picks]
    members:
      axis: {type: int, default: 0}
    let:
      at: axis % len(shape)
      pick: indices[*i] + shape[at] if -shape[at] <= indices[*i] < 0 else indices[*i]
    results:
      result: T[*picks]
    verify: nodegen_standard.kernels.gather_scatter.verify_elements
    exact: true
    element: result[*i] = data[*i[:at], pick, *i[at + 1:]]
    onnx: GatherElements
    examples:
      - given: {data: [[1, 2], [3, 4]], indices: [[0, 0], [-1, 0]], axis: 1}
        expect: {result: [[1, 1], [4, 3]]}

  GatherND:
    doc: >-
      Picks a slice of `data` for each row of `k` coordinates in the last axis of `indices`. The
      first `batch_dims` axes of the two are a common batch, and the coordinates index the `k` axes
      of `data` after those. A negative coordinate counts from the end.
    method: gather_nd
    types: {T: any, I: [int32, int64]}
    inputs:
      data: T[*shape]
      indices: I[*picks, k]
    members:
      batch_dims: {type: unsigned, default: 0}
    let:
      given: "[indices[*i[:len(picks)], axis] for axis in range(k)]"
      place: "[j + n if -n <= j < 0 else j for j, n in zip(given, shape[batch_dims:][:k])]"
    results:
      result: T[*picks, *shape[batch_dims + k:]]
    require:
      - batch_dims <= len(picks)
      - batch_dims + k <= len(shape)
      - shape[:batch_dims] == picks[:batch_dims]
    exact: true
    element: result[*i] = data[*i[:batch_dims], *place, *i[len(picks):]]
    onnx: GatherND
    examples:
      - given: {data: [[1, 2], [3, 4]], indices: [[1, 0], [0, -1]]}
        expect: {result: [3, 2]}

  ReverseSequence:
    doc: >-
      Reverses the first `lengths[b]` steps of each sequence `b`. The steps lie along `time_axis`
      and the sequences along `batch_axis`. One of these is 0 and the other 1.
    types: {T: any, I: [int32, int64]}
    inputs:
      input: T[first, second, *rest]
      lengths: {type: "I[batch]", domain: [0, "input.shape[time_axis]"]}
    members:
      batch_axis: {type: unsigned, default: 1, domain: [0, 1]}
      time_axis: {type: unsigned, default: 0, domain: [0, 1]}
    let:
      step: i[time_axis]
      length: lengths[i[batch_axis]]
      source: length - 1 - step if step < length else step
    results:
      result: T[first, second, *rest]
    require:
      - batch_axis + time_axis == 1
      - batch == input.shape[batch_axis]
    exact: true
    element: result[*i] = input[*i[:time_axis], source, *i[time_axis + 1:]]
    onnx: ReverseSequence
    examples:
      - given: {input: [[1, 2, 3], [4, 5, 6]], lengths: [2, 3], batch_axis: 0, time_axis: 1}
        expect: {result: [[2, 1, 3], [6, 5, 4]]}

  ScatterData:
    doc: >-
      `data` with `slices` written at `indices`, whose last axis indexes the first `k` axes of
      `data`. A negative index counts from the end. Of repeated indices, the last wins.
    types: {T: any, I: [int32, int64]}
    inputs:
      data: T[*shape]
      indices: I[*picks, k]
      slices: T[*given]
    members: &scatter
      cumulative: {type: bool, default: false, doc: Add every slice to `data` instead.}
    results:
      result: T[*shape]
    require:
      - k <= len(shape)
      - given == [*picks, *shape[k:]]
    let:
      coordinates: "[indices[*p, axis] for axis in range(k)]"
      is_hit: all([x % n == y for x, n, y in zip(coordinates, shape[:k], i[:k])])
      update: slices[*p, *i[k:]]
      turn: sum([q * prod(picks[axis + 1:]) for axis, q in enumerate(p)])
      last_turn: max(turn for p in ndindex(picks) if is_hit)
    element: >-
      result[*i] = data[*i] + sum(update for p in ndindex(picks) if is_hit) if cumulative
      else max(update for p in ndindex(picks) if turn == last_turn) if last_turn >= 0 else data[*i]
    gradient: nodegen_standard.rewrites.gather_scatter.scatter_gradient
    examples:
      - given: {data: [[1, 2], [3, 4], [5, 6]], indices: [[1], [0]], slices: [[7, 8], [9, 9]]}
        expect: {result: [[9, 9], [7, 8], [5, 6]]}
      - given: {data: [[1, 2], [3, 4]], indices: [[1, 0], [-1, 0]], slices: [5, 2], cumulative: true}
        expect: {result: [[1, 2], [10, 4]]}

  IndexReduce:
    doc: >-
      A copy of `data` in which each row `updates[j]` is combined with the row `indices[j]` by
      `reduction`. The row's old value takes part as well. The mean of integers rounds down.
    types: {T: number, I: [int32, int64]}
    inputs:
      data: T[n, *rest]
      indices: I[m]
      updates: T[m, *rest]
    members:
      reduction: {type: enum, cases: [prod, amax, amin, mean]}
    results:
      result: T[n, *rest]
    let:
      # The row's old value is the term after the last update.
      term: updates[j, *r] if j < m else data[i, *r]
      takes_part: j == m or indices[j] % n == i
      count: sum(int(takes_part) for j in range(m + 1))
      # Each term is divided first, so that no sum overflows.
      average: >-
        sum(float(term) / count for j in range(m + 1) if takes_part) if is_float(T)
        else sum(term // count for j in range(m + 1) if takes_part)
        + sum(term % count for j in range(m + 1) if takes_part) // count
    element: >-
      result[i, *r] = prod(term for j in range(m + 1) if takes_part) if reduction == "prod"
      else max(term for j in range(m + 1) if takes_part) if reduction == "amax"
      else min(term for j in range(m + 1) if takes_part) if reduction == "amin" else average
    kernel: nodegen_standard.kernels.gather_scatter.index_reduce
    gradient: nodegen_standard.rewrites.gather_scatter.index_reduce_gradient
    examples:
      - given: {data: [1, 2, 3], indices: [0, 0, -1], updates: [4, 7, 1], reduction: mean}
        expect: {result: [4, 2, 2]}

instrs:
  Gather:
    doc: Copies the slices of `data` at `indices`.
    operands: {dest: out, data: in, indices: in}
    members: {axis: int}
    verify:
      - same_element_type: [dest, data]
    auto_irgen: Gather
    kernel: nodegen_standard.kernels.gather_scatter.gather
    gradient:
      original: [indices]
      grads: [dest, data]
      kernel: nodegen_standard.kernels.gather_scatter.gather_grad

  ScatterData:
    doc: Writes or adds `slices` into `data`.
    operands: {data: inout, indices: in, slices: in}
    members: *scatter
    verify:
      - same_element_type: [data, slices]
    auto_irgen: ScatterData
    kernel: nodegen_standard.kernels.gather_scatter.scatter_data
