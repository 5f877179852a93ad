bases:
  cumulative:
    base: unary
    types: {T: number}
    members:
      axis: int
      exclusive: {type: bool, default: false, doc: An element takes no part in its own result.}
      reverse: {type: bool, default: false, doc: Start at the end of the axis.}
    require:
      - -len(shape) <= axis < len(shape)
  # `result[*i]` combines each `term` from `start` up to `stop`.
  running:
    base: cumulative
    let:
      at: axis % len(shape)
      start: i[at] + int(exclusive) if reverse else 0
      stop: shape[at] if reverse else i[at] + int(not exclusive)
      term: input[*i[:at], k, *i[at + 1:]]

nodes:
  CumSum:
    base: running
    doc: The running sum along an axis.
    method: cumsum
    element: result[*i] = sum(term for k in range(start, stop))
    kernel: nodegen_standard.kernels.cumulative.cumsum
    gradient:
      input: cumsum(grad, axis, exclusive, not reverse)
    onnx: CumSum
    examples:
      - given: {input: [1, 2, 3], axis: 0}
        expect: {result: [1, 3, 6]}
      - given: {input: [1, 2, 3], axis: 0, exclusive: true, reverse: true}
        expect: {result: [5, 3, 0]}

  CumProd:
    base: running
    doc: The running product along an axis.
    method: cumprod
    element: result[*i] = prod(term for k in range(start, stop))
    kernel: nodegen_standard.kernels.cumulative.cumprod
    let:
      zero: convert_to(input == 0, T)
      earlier_zeros: cumsum(zero, axis, True, reverse)
      past_first_zero: cumprod(where(earlier_zeros == 0, input + zero, input), axis, exclusive, reverse)
      at_zero: cumsum(grad * past_first_zero, axis, exclusive, not reverse)
      elsewhere: cumsum(grad * result, axis, exclusive, not reverse) / (input + zero)
    gradient:
      input: where(earlier_zeros == 0, where(input == 0, at_zero, elsewhere), 0)
    onnx: CumProd
    examples:
      - given: {input: [2, 3, 4], axis: 0}
        expect: {result: [2, 6, 24]}
