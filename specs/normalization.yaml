bases:
  softmax:
    base: unary
    members:
      axis: {type: int, default: -1}
    require:
      - -len(shape) <= axis < len(shape)
    in_place: {result: input}

nodes:
  SoftMax:
    base: softmax
    doc: Exponentials that sum to one along an axis.
    method: softmax
    kernel: nodegen_runtime.kernels.normalization.softmax
    gradient:
      input: result * (grad - sum(grad * result, [axis], keepdims=True))
    onnx: {op: Softmax, since: 13}
    examples:
      - given: {input: [[0, 0], [0, 1.0986123]]}
        expect: {result: [[0.5, 0.5], [0.25, 0.75]]}

  LogSoftMax:
    base: softmax
    doc: The logarithm of the softmax, which stays accurate for small probabilities.
    method: log_softmax
    kernel: nodegen_runtime.kernels.normalization.log_softmax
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
      factor: scale / sqrt(variance + epsilon)
    results:
      result: T[*shape]
    require:
      - shape[at] == c
      - epsilon >= 0
    lower: (input + reshape(-mean, column)) * reshape(factor, column) + reshape(bias, column)
    examples:
      - given: {input: [[3, 10]], scale: [1, 2], bias: [0, 1], mean: [1, 4], variance: [4, 9], epsilon: 0}
        expect: {result: [[1, 5]]}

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
    results:
      result: T[*shape]
    require:
      - tail == shape[axes[0]:]
      - epsilon >= 0
    kernel: nodegen_runtime.kernels.normalization.layer_normalization
    in_place: {result: input}
    lower: scaled if bias is None else scaled + bias
    examples:
      - given: {input: [[1, 3], [10, 0]], scale: [1, 2], bias: [0, 1], epsilon: 0}
        expect: {result: [[-1, 3], [1, -1]]}
