functions:
  response_scale: nodegen_standard.functions.response_scale

nodes:
  LocalResponseNormalization:
    doc: >-
      Computes `input * scale ** -beta`, where `scale` is `k + alpha / (2 * half_window + 1) * s`
      and `s` sums the squares of the channels at most `half_window` away.
    method: local_response_norm
    types: {T: float}
    inputs:
      input: T[*shape]
    members: &members
      half_window: {type: unsigned, default: 2}
      alpha: {type: float, default: 1e-4}
      beta: {type: float, default: 0.75}
      k: {type: float, default: 1}
      axis: {type: int, default: 1, doc: The axis of the channels.}
    results:
      result: T[*shape]
    require:
      - -len(shape) <= axis < len(shape)
    let:
      <<: &neighbours
        at: axis % len(i)
        low: max(i[at] - half_window, 0)
        high: min(i[at] + min(half_window, channels) + 1, channels)
        near: "[*i[:at], j, *i[at + 1:]]"
        share: alpha / (2 * half_window + 1)
      channels: shape[at]
    element: result[*i] = input[*i] * (k + share * sum(input[*near] ** 2 for j in range(low, high))) ** -beta
    gradient: instr
    examples:
      - given: {input: [[1, 2, 3]], half_window: 1, alpha: 3, beta: 1, k: 2}
        expect: {result: [[0.14285714, 0.125, 0.2]]}

instrs:
  LocalResponseNormalization:
    doc: Normalizes over neighbouring channels, and keeps `scale` for the gradient.
    method: local_response_norm
    operands:
      dest: out
      src: in
      scale: {kind: out, type: response_scale(src.type)}
    members: *members
    verify:
      - same_type: [dest, src]
      - same_shape: [src, scale]
    auto_irgen: LocalResponseNormalization
    let:
      <<: *neighbours
      channels: src.shape[at]
      # A 16-bit `dest` has been rounded, so the gradient works it out again.
      output: dest[*near] if dest.dtype == scale.dtype else src[*near] * scale[*near] ** -beta
      through_scale: sum(dest_grad[*near] * output / scale[*near] for j in range(low, high))
    element:
      - scale[*i] = k + share * sum(src[*near] ** 2 for j in range(low, high))
      - dest[*i] = src[*i] * scale[*i] ** -beta
    kernel: nodegen_standard.kernels.local_response.normalize
    gradient:
      original: [dest, src, scale]
      grads: [dest, src]
      element: >-
        src_grad[*i] = dest_grad[*i] * scale[*i] ** -beta - src[*i] * (through_scale * (2 * share * beta))
      kernel: nodegen_standard.kernels.local_response.normalize_grad
