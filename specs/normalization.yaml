bases:
  softmax:
    base: unary
    members:
      axis: {type: int, default: -1}
    require:
      - -len(shape) <= axis < len(shape)
    in_place: {result: input}
  # Taking the `largest` element off changes no result, and keeps `exp` from overflowing.
  exponentials:
    base: softmax
    let:
      at: axis % len(shape)
      term: input[*i[:at], k, *i[at + 1:]]
      largest: max(term for k in range(shape[at]))
      total: sum(exp(term - largest) for k in range(shape[at]))

nodes:
  SoftMax:
    base: exponentials
    doc: Computes `exp(input)`, divided by its sum along an axis.
    method: softmax
    element: result[*i] = exp(input[*i] - largest) / total
    kernel: nodegen_standard.kernels.normalization.softmax
    gradient:
      input: result * (grad - sum(grad * result, [axis], keepdims=True))
    onnx: {op: Softmax, since: 13}
    examples:
      - given: {input: [[0, 0], [0, 1.0986123]]}
        expect: {result: [[0.5, 0.5], [0.25, 0.75]]}

  LogSoftMax:
    base: exponentials
    doc: The logarithm of the softmax, which stays accurate for small probabilities.
    method: log_softmax
    element: result[*i] = input[*i] - largest - log(total)
    kernel: nodegen_standard.kernels.normalization.log_softmax
    gradient:
      input: grad - exp(result) * sum(grad, [axis], keepdims=True)
    onnx: {op: LogSoftmax, since: 13}
    examples:
      - given: {input: [0, -200]}
        expect: {result: [0, -200]}

  BatchNormalization:
    doc: Normalizes each channel with a given mean and variance, then scales and shifts it.
    types: {T: float}
    inputs:
      input: T[*shape]
      scale: T[c]
      bias: T[c]
      mean: T[c]
      variance: {type: "T[c]", domain: [0.1, 2]}
    members:
      axis: {type: int, default: 1, doc: The axis of the channels.}
      epsilon: {type: float, default: 1e-5}
    let:
      at: axis_index(axis, len(shape))
      column: "[c] + [1] * (len(shape) - at - 1)"
      deviation: sqrt(variance + epsilon)
      factor: scale / deviation
      centred: input + reshape(-mean, column)
      others: "[other for other in range(len(shape)) if other != at]"
      total: sum(grad, others)
      moment: sum(grad * centred, others)
    results:
      result: T[*shape]
    require:
      - shape[at] == c
      - epsilon >= 0
    lower: centred * reshape(factor, column) + reshape(bias, column)
    # Two sums serve all four vectors. Through the lowering there would be three.
    gradient:
      input: grad * reshape(factor, column)
      scale: moment / deviation
      bias: total
      mean: -total * factor
      variance: moment / deviation * (factor / deviation) * -0.5
    onnx: {op: BatchNormalization, members: {axis: 1}}
    examples:
      - given: {input: [[3, 10]], scale: [1, 2], bias: [0, 1], mean: [1, 4], variance: [4, 9], epsilon: 0}
        expect: {result: [[1, 5]]}

  TrainingBatchNormalization:
    doc: >-
      A `batch_normalization` by the mean and variance of the input itself. It also updates the
      running statistics: `next_mean` is `(1 - momentum) * mean` plus `momentum` times the input's
      mean, and `next_variance` likewise. As in PyTorch, that uses the input's unbiased variance.
    types: {T: float}
    inputs:
      input: T[*shape]
      # With two values in a channel, the terms of the input's gradient cancel. A large scale,
      # or no epsilon, leaves only their rounding errors.
      scale: {type: "T[c]", domain: [-1, 1]}
      bias: T[c]
      mean: T[c]
      variance: {type: "T[c]", domain: [0.1, 2]}
    members:
      axis: {type: int, default: 1, doc: The axis of the channels.}
      epsilon: {type: float, default: 1e-5, domain: [1e-5, 1]}
      momentum: {type: float, default: 0.1, domain: [0, 1]}
    let:
      at: axis_index(axis, len(shape))
      others: "[other for other in range(len(shape)) if other != at]"
      values_per_channel: prod([shape[other] for other in others])
      column: "[c] + [1] * (len(shape) - at - 1)"
      # The second mean is the rounding error of the first. Any shift gives the same results, so
      # the first needs no gradient.
      shift: detach(mean(input, others))
      shifted: input - reshape(shift, column)
      rest: mean(shifted, others)
      centred: shifted - reshape(rest, column)
      own_variance: mean(centred * centred, others)
      count: splat([], values_per_channel, float64)
      share: convert_to(momentum * count / (count - 1), T)
    results:
      result: T[*shape]
      next_mean: T[c]
      next_variance: T[c]
    require:
      - shape[at] == c
      - values_per_channel > 1
      - epsilon >= 0
      - 0 <= momentum <= 1
    lower:
      result: batch_normalization(shifted, scale, bias, rest, own_variance, axis, epsilon)
      next_mean: (1 - momentum) * mean + momentum * (shift + rest)
      next_variance: (1 - momentum) * variance + share * own_variance
    examples:
      - given: {input: [[1], [5]], scale: [0.75], bias: [1], mean: [1], variance: [4], epsilon: 5, momentum: 0.25}
        expect: {result: [[0.5], [1.5]], next_mean: [1.5], next_variance: [5]}

  LayerNormalization:
    doc: Normalizes the axes from `axis` on to mean 0 and variance 1, then scales and shifts them.
    types: {T: float}
    inputs:
      input: T[*shape]
      scale: T[*tail]
      bias: {type: "T[*tail]", optional: true}
    members:
      axis: {type: int, default: -1}
      epsilon: {type: float, default: 1e-5}
    let:
      axes: range(axis_index(axis, len(shape)), len(shape))
      roughly_centred: input - mean(input, axes, keepdims=True)
      # The second mean is the rounding error of the first.
      centred: roughly_centred - mean(roughly_centred, axes, keepdims=True)
      scaled: centred * rsqrt(mean(centred * centred, axes, keepdims=True) + epsilon) * scale
      term: float(input[*i[:axes[0]], *k])
      average: sum(term for k in ndindex(tail)) / prod(tail)
      variance: sum((term - average) ** 2 for k in ndindex(tail)) / prod(tail)
      normalized: (float(input[*i]) - average) / sqrt(variance + epsilon)
    results:
      result: T[*shape]
    require:
      - tail == shape[axes[0]:]
      - epsilon >= 0
    element: >-
      result[*i] = normalized * scale[*i[axes[0]:]] + (0 if bias is None else bias[*i[axes[0]:]])
    kernel: nodegen_standard.kernels.normalization.layer_normalization
    in_place: {result: input}
    lower: scaled if bias is None else scaled + bias
    examples:
      - given: {input: [[1, 3], [10, 0]], scale: [1, 2], bias: [0, 1], epsilon: 0}
        expect: {result: [[-1, 3], [1, -1]]}

  InstanceNormalization:
    doc: >-
      Normalizes each channel of each sample to mean 0 and variance 1, then scales and shifts it.
    types: {T: float}
    inputs:
      input: T[n, *others]
      scale: T[c]
      bias: T[c]
    members:
      axis: {type: int, default: 1, doc: The axis of the channels.}
      epsilon: {type: float, default: 1e-5}
    let:
      at: axis_index(axis, input.ndim)
      order: "[0, at, *(other for other in range(1, input.ndim) if other != at)]"
      planes: input if at == 1 else transpose(input, order)
      area: prod(planes.shape[2:])
      rows: layer_normalization(reshape(planes, [n, c, area]), splat([area], 1, T), epsilon=epsilon)
      shifted: reshape(rows * scale[:, None] + bias[:, None], planes.shape)
    results:
      result: T[n, *others]
    require:
      - at > 0 and input.shape[at] == c
      - epsilon >= 0
    lower: shifted if at == 1 else transpose(shifted, inverse_perm(order))
    onnx: {op: InstanceNormalization, members: {axis: 1}}
    examples:
      - given: {input: [[[1, 3], [10, 30]]], scale: [1, 2], bias: [0, 5], epsilon: 0}
        expect: {result: [[[-1, 1], [3, 7]]]}
      - given: {input: [[[1, 10], [3, 30]]], scale: [1, 2], bias: [0, 5], axis: -1, epsilon: 0}
        expect: {result: [[[-1, 3], [1, 7]]]}
