functions:
  reduced: nodegen_standard.functions.reduced
  reduced_count: nodegen_standard.functions.reduced_count

bases:
  reduction:
    types: {T: number}
    inputs:
      input: T[*shape]
    members:
      axes: {type: ints, doc: A negative axis counts from the back. No axes means no reduction.}
      keepdims: &keepdims {type: bool, default: false, doc: Keep each reduced axis with size 1.}
    results:
      result: T[*reduced(shape, axes, keepdims)]
    let:
      kept: reduced(shape, axes, True)
  extremum:
    base: reduction
    types: {T: any}
    let:
      hit: convert_to(input == reshape(result, kept), T)
    gradient:
      input: hit * (reshape(grad, kept) / sum(hit, axes, keepdims=True))
  arg_extremum:
    types: {T: number}
    inputs:
      input: T[*shape]
    members:
      axis: int
      keepdims: *keepdims
      select_last_index:
        type: bool
        default: false
        doc: A tie goes to the last and not the first.
    results:
      result: int64[*reduced(shape, [axis], keepdims)]
    require:
      - reduced_count(shape, [axis]) > 0
  # For `result[*i]`, the `term` at the indices `k` of the reduced axes, which have these `extents`.
  reducing:
    let:
      gone: sorted([axis % len(shape) for axis in axes])
      extents: "[shape[axis] for axis in gone]"
      earlier: len([each for each in gone if each < axis])
      index: k[earlier] if axis in gone else i[axis if keepdims else axis - earlier]
      term: input[*(index for axis in range(len(shape)))]
  # `found` is the first or the last place along the axis that holds the `best` element, or NaN.
  searching:
    base: arg_extremum
    let:
      at: axis % len(shape)
      term: input[*i[:at], k, *i[at + int(keepdims):]]
      is_best: logical_or(term == best, isnan(term))
      found: >-
        max(where(is_best, k, 0) for k in range(shape[at])) if select_last_index
        else min(where(is_best, k, shape[at]) for k in range(shape[at]))

nodes:
  BatchedReduceAdd:
    base: [reduction, reducing]
    doc: The sum over some axes.
    method: sum
    element: result[*i] = sum(term for k in ndindex(extents))
    kernel: nodegen_standard.kernels.reduction.reduce_add
    gradient:
      input: reshape(grad, kept)
    examples:
      - given: {input: [[1, 2], [3, 4]], axes: [1]}
        expect: {result: [3, 7]}

  BatchedReduceMean:
    base: [reduction, reducing]
    doc: The mean over some axes.
    method: mean
    types: {T: float}
    element: result[*i] = sum(float(term) for k in ndindex(extents)) / prod(extents)
    kernel: nodegen_standard.kernels.reduction.reduce_mean
    # The count may vary, so it is a value. In 16 bits it could overflow, unlike its reciprocal.
    gradient:
      input: >-
        reshape(grad, kept)
        * convert_to(1 / maximum(splat([], reduced_count(shape, axes), float64), 1), T)
    examples:
      - given: {input: [[1, 2], [3, 4]], axes: [0], keepdims: true}
        expect: {result: [[2, 3]]}

  BatchedReduceProd:
    base: [reduction, reducing]
    doc: The product over some axes.
    method: prod
    element: result[*i] = prod(factor for k in ndindex(extents))
    kernel: nodegen_standard.kernels.reduction.reduce_prod
    let:
      zero: convert_to(input == 0, T)
      others_zero: sum(zero, axes, keepdims=True) - zero
      nonzero: input + zero
      # In float32, the product along one axis could overflow though the whole does not.
      factor: float(term) if is_float(T) else term
    gradient:
      input: >-
        where(others_zero == 0, reshape(grad, kept) * prod(nonzero, axes, True) / nonzero, 0)
    examples:
      - given: {input: [[1, 2], [3, 4]], axes: [-1]}
        expect: {result: [2, 12]}

  BatchedReduceMax:
    base: [extremum, reducing]
    doc: The largest element over some axes. If they are empty, it is the type's lowest value.
    method: amax
    element: result[*i] = max(term for k in ndindex(extents))
    kernel: nodegen_standard.kernels.reduction.reduce_max
    exact: true
    examples:
      - given: {input: [[1, 5], [3, 4]], axes: [1]}
        expect: {result: [5, 4]}

  BatchedReduceMin:
    base: [extremum, reducing]
    doc: The smallest element over some axes. If they are empty, it is the type's highest value.
    method: amin
    element: result[*i] = min(term for k in ndindex(extents))
    kernel: nodegen_standard.kernels.reduction.reduce_min
    exact: true
    examples:
      - given: {input: [[1, 5], [3, 4]], axes: [1]}
        expect: {result: [1, 3]}

  ArgMax:
    base: searching
    doc: The index of the largest element along an axis.
    method: argmax
    let:
      best: max(term for k in range(shape[at]))
    element: result[*i] = found
    kernel: nodegen_standard.kernels.reduction.argmax
    onnx: ArgMax
    examples:
      - given: {input: [[1, 5, 5], [3, 2, 1]], axis: 1}
        expect: {result: [1, 0]}

  ArgMin:
    base: searching
    doc: The index of the smallest element along an axis.
    method: argmin
    let:
      best: min(term for k in range(shape[at]))
    element: result[*i] = found
    kernel: nodegen_standard.kernels.reduction.argmin
    onnx: ArgMin
    examples:
      - given: {input: [2, 1, 1], axis: 0, select_last_index: true}
        expect: {result: 2}
