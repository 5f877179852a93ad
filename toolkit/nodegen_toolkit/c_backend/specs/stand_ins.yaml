# Formulas for standard instructions whose NumPy kernels are written by hand. Each takes the
# operands of the one that it stands in for. It is only planned, so no program holds it.

instr_bases:
  c_stand_in:
    backend: c
    verify: no_verify
  c_arg_extremum:
    base: c_stand_in
    operands: {dest: out, src: in}
    members: {axis: int, keepdims: bool, select_last_index: bool}
    let:
      at: axis % src.ndim
      n: src.shape[at]
      met: src[*i[:at], k, *i[at + int(keepdims):]]
      is_best: logical_or(met == best, isnan(met))
      rival: src[*i[:at], j, *i[at + int(keepdims):]]
      found: >-
        max(where(is_best, k, 0) for k in range(n)) if select_last_index
        else min(where(is_best, k, n) for k in range(n))
  c_reduction:
    base: c_stand_in
    operands: {dest: out, src: in}
    members: {axes: ints, keepdims: bool}
    let:
      gone: "[each % src.ndim for each in axes]"
      count: prod(src.shape[each] for each in gone)
      within: k // prod(src.shape[each] for each in gone if each > axis) % n
      outside: i[axis if keepdims else axis - len([each for each in gone if each < axis])]
      term: src[*(within if axis in gone else outside for axis, n in enumerate(src.shape))]
  c_local_response:
    base: c_stand_in
    members: {half_window: unsigned, alpha: float, beta: float, k: float, axis: int}
    let:
      at: axis % src.ndim
      low: max(i[at] - half_window, 0)
      high: min(i[at] + min(half_window, src.shape[at]) + 1, src.shape[at])
      near: "[*i[:at], j, *i[at + 1:]]"

instrs:
  CSplat:
    base: c_stand_in
    doc: Splat, for the C backend.
    operands: {dest: out}
    members: {value: float}
    element: dest[i] = value

  CSizes:
    base: c_stand_in
    doc: Sizes, for the C backend.
    operands: {dest: out}
    members: {values: ints}
    element: dest[i] = values[i]

  CBroadcast:
    base: c_stand_in
    doc: Broadcast, for the C backend. `src` has only the `kept` axes.
    operands: {dest: out, src: in}
    members: {kept: unsigneds}
    element: dest[*i] = src[*(j for axis, j in enumerate(i) if axis in kept)]

  CArgMax:
    base: c_arg_extremum
    doc: ArgMax, for the C backend.
    let:
      best: max(rival for j in range(n))
    element: dest[*i] = found

  CArgMin:
    base: c_arg_extremum
    doc: ArgMin, for the C backend.
    let:
      best: min(rival for j in range(n))
    element: dest[*i] = found

  CReduceSum:
    base: c_reduction
    doc: BatchedReduceAdd, for the C backend.
    element: dest[*i] = sum(term for k in range(count))

  CReduceMean:
    base: c_reduction
    doc: BatchedReduceMean, for the C backend.
    element: dest[*i] = sum(float(term) for k in range(count)) / count

  CReduceProd:
    base: c_reduction
    doc: BatchedReduceProd, for the C backend.
    element: dest[*i] = prod(term for k in range(count))

  CReduceMax:
    base: c_reduction
    doc: BatchedReduceMax, for the C backend.
    element: dest[*i] = max(term for k in range(count))

  CReduceMin:
    base: c_reduction
    doc: BatchedReduceMin, for the C backend.
    element: dest[*i] = min(term for k in range(count))

  CProduct:
    base: c_stand_in
    doc: MatMul and FullyConnected of any type, for the C backend.
    operands: {dest: out, lhs: in, rhs: in, bias: {kind: in, optional: true}}
    members: {transpose_lhs: bool, transpose_rhs: bool}
    let:
      left: "[min(p, n - 1) for p, n in zip(b[dest.ndim - lhs.ndim:], lhs.shape[:-2])]"
      right: "[min(p, n - 1) for p, n in zip(b[dest.ndim - rhs.ndim:], rhs.shape[:-2])]"
      first: lhs[*left, k, i] if transpose_lhs else lhs[*left, i, k]
      second: rhs[*right, j, k] if transpose_rhs else rhs[*right, k, j]
      total: sum(first * second for k in range(lhs.shape[-2 if transpose_lhs else -1]))
    element: dest[*b, i, j] = total + (0 if bias is None else bias[j])

  CIntegerProduct:
    base: c_stand_in
    doc: MatMulInteger, for the C backend. All operands have the result's axes, or 1 in their place.
    operands: {dest: out, lhs: in, rhs: in, lhs_zero: in, rhs_zero: in}
    let:
      first: cast(lhs[*(min(p, n - 1) for p, n in zip([*b, i], lhs.shape[:-1])), k], int32)
      second: cast(rhs[*(min(p, n - 1) for p, n in zip(b, rhs.shape[:-2])), k, j], int32)
      first_zero: lhs_zero[*(min(p, n - 1) for p, n in zip([*b, i], lhs_zero.shape))]
      second_zero: rhs_zero[*(min(p, n - 1) for p, n in zip([*b, j], rhs_zero.shape))]
    element: dest[*b, i, j] = sum((first - first_zero) * (second - second_zero) for k in range(lhs.shape[-1]))

  CLocalResponse:
    base: c_local_response
    doc: LocalResponseNormalization, for the C backend.
    operands: {dest: out, src: in, scale: out}
    element:
      - scale[*i] = sum(src[*near] ** 2 for j in range(low, high)) * (alpha / (2 * half_window + 1)) + k
      - dest[*i] = src[*i] * scale[*i] ** -beta

  CLocalResponseGrad:
    base: c_local_response
    doc: LocalResponseNormalizationGrad, for the C backend.
    operands: {dest: in, src: in, scale: in, dest_grad: in, src_grad: out}
    let:
      # A 16-bit `dest` has been rounded, so it is worked out again.
      output: dest[*near] if dest.dtype == scale.dtype else src[*near] * scale[*near] ** -beta
      shared: sum(dest_grad[*near] * output / scale[*near] for j in range(low, high))
    element: >-
      src_grad[*i] = dest_grad[*i] * scale[*i] ** -beta
      - src[*i] * (shared * (2 * alpha * beta / (2 * half_window + 1)))

  CCrossEntropy:
    base: c_stand_in
    doc: CrossEntropyLoss, for the C backend.
    operands: {dest: out, probabilities: in, labels: in}
    element: dest = -sum(log(probabilities[i, labels[i]]) for i in range(labels.size))

  CCrossEntropyGrad:
    base: c_stand_in
    doc: CrossEntropyLossGrad, for the C backend.
    operands: {probabilities: in, labels: in, dest_grad: in, probabilities_grad: out}
    # `where` reads both sides, which checks every label.
    element: >-
      probabilities_grad[i, j] = where(j == labels[i], -dest_grad[()] / probabilities[i, labels[i]], 0)
