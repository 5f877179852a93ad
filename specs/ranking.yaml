functions:
  topk_scratch: nodegen_standard.functions.topk_scratch

nodes:
  TopK:
    doc: >-
      The `k` largest elements along an axis, largest first, and their indices. Of equal elements
      the lower index goes first. NaN counts as larger than any number.
    method: topk
    types: {T: number}
    inputs:
      input: T[*shape]
    members:
      k: unsigned
      axis: {type: int, default: -1}
      largest: {type: bool, default: true, doc: "If false, the smallest elements, smallest first."}
    let:
      at: axis_index(axis, len(shape))
      own: input[*i[:at], j, *i[at + 1:]]
      other: input[*i[:at], r, *i[at + 1:]]
      is_above: other > own or isnan(other) and not isnan(own)
      is_below: other < own or isnan(own) and not isnan(other)
      is_ahead: (is_above if largest else is_below) or r < j and not (is_above or is_below)
      rank: sum(int(is_ahead) for r in range(shape[at]))
    results:
      values: T[*shape[:at], k, *shape[at + 1:]]
      indices: int64[*shape[:at], k, *shape[at + 1:]]
    require:
      - k <= shape[at]
    exact: true
    element:
      - values[*i] = input[*i[:at], indices[*i], *i[at + 1:]]
      - indices[*i] = min(j for j in range(shape[at]) if rank == i[at])
    gradient: instr
    examples:
      - given: {input: [[1, 7, 3, 5], [8, 2, 4, 6]], k: 2}
        expect: {values: [[7, 5], [8, 6]], indices: [[1, 3], [0, 3]]}
      - given: {input: [[1, 7], [4, 2], [3, 5]], k: 1, axis: 0, largest: false}
        expect: {values: [[1, 2]], indices: [[0, 1]]}

  CollectRpnProposals:
    doc: >-
      The `count` boxes with the highest scores, best first. `boxes` and `scores` have a tensor for
      each level of a feature pyramid, from `min_level` to `max_level`. If there are too few boxes,
      the last rows are zero.
    types: {T: float}
    inputs:
      boxes: {type: "T[_, width]", variadic: true}
      scores: {type: "T[_]", variadic: true}
    members: {min_level: int, max_level: int, count: unsigned}
    let:
      candidates: concat(scores)
      found: min(count, candidates.size)
    results:
      result: T[count, width]
    require:
      - len(boxes) == len(scores) == max_level - min_level + 1
    verify: nodegen_standard.kernels.ranking.verify_proposals
    kernel: nodegen_standard.kernels.ranking.collect_rpn_proposals
    exact: true
    lower: pad(gather(concat(boxes), topk(candidates, found).indices), [0, 0, count - found, 0])
    examples:
      - given:
          boxes: [[[0, 0, 1, 1], [2, 2, 3, 3]], [[4, 4, 8, 8]]]
          scores: [[0.1, 0.9], [0.5]]
          min_level: 2
          max_level: 3
          count: 2
        expect: {result: [[2, 2, 3, 3], [4, 4, 8, 8]]}

instrs:
  TopK:
    doc: Sorts along an axis, and keeps as many elements as `values` has room for.
    method: topk
    operands:
      values: out
      indices: out
      src: in
      work: {kind: scratch, bytes: topk_scratch(src.type)}
    members: {axis: int, largest: bool}
    verify:
      - same_element_type: [values, src]
      - same_shape: [values, indices]
      - element_type: {indices: int64}
      - type_check: values.ndim == src.ndim and -src.ndim <= axis < src.ndim
      - type_check: >-
          all(
            kept <= size if at == axis % src.ndim else kept == size
            for at, kept, size in zip(range(src.ndim), values.shape, src.shape)
          )
      - type_check: work.nbytes >= topk_scratch(src.type)
    auto_irgen: TopK
    kernel: nodegen_standard.kernels.ranking.topk
    gradient:
      original: [indices]
      grads: [values, src]
      kernel: nodegen_standard.kernels.ranking.topk_grad
