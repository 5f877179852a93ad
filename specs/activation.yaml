nodes:
  Relu:
    base: unary
    doc: Replaces negative elements by zero.
    types: {T: number}
    compute: maximum(input, 0)
    exact: true
    gradient:
      input: where(result > 0, grad, 0)
    onnx: Relu
    examples:
      - given: {input: [-1, 0, 2]}
        expect: {result: [0, 0, 2]}

  LeakyRelu:
    base: unary
    doc: Scales negative elements by `alpha`.
    members:
      alpha: {type: float, default: 0.01}
    compute: where(input < 0, input * alpha, input)
    gradient:
      input: where(input < 0, grad * alpha, grad)
    onnx: LeakyRelu
    examples:
      - given: {input: [-2, 3], alpha: 0.5}
        expect: {result: [-1, 3]}

  PRelu:
    base: unary
    doc: Multiplies negative elements by `slope`, which broadcasts against the input.
    method: prelu
    types: {T: number}
    inputs:
      slope: T[*shape]
    compute: where(input < 0, input * slope, input)
    gradient:
      input: where(input < 0, grad * slope, grad)
      slope: grad * minimum(input, 0)
    onnx: PRelu
    examples:
      - given: {input: [-2, 3], slope: [0.25, 0.25]}
        expect: {result: [-0.5, 3]}

  Clip:
    base: unary
    doc: Limits each element to a range. If `min` exceeds `max`, all become `max`.
    members:
      min: {type: float, default: -.inf}
      max: {type: float, default: .inf}
    compute: minimum(maximum(input, min), max)
    gradient:
      input: where(min <= input <= max, grad, 0)
    onnx: Clip
    examples:
      - given: {input: [-2, 0.5, 7], min: 0, max: 6}
        expect: {result: [0, 0.5, 6]}

  Sigmoid:
    base: unary
    doc: The logistic function, `1 / (1 + exp(-input))`.
    compute: 1 / (1 + exp(-input))
    gradient:
      input: grad * result * sigmoid(-input)
    onnx: Sigmoid
    examples:
      - given: {input: [0, 2]}
        expect: {result: [0.5, 0.8807971]}

  Swish:
    base: unary
    doc: Computes `input * sigmoid(input)`.
    method: silu
    compute: input / (1 + exp(-input))
    gradient:
      input: grad * (sigmoid(input) + result * sigmoid(-input))
    examples:
      - given: {input: [0, 2]}
        expect: {result: [0, 1.761594]}

  SoftPlus:
    base: unary
    doc: Computes `log(1 + exp(input))`, without overflow.
    method: softplus
    compute: maximum(input, 0) + log1p(exp(-abs(input)))
    gradient:
      input: grad * sigmoid(input)
    onnx: Softplus
    examples:
      - given: {input: [0, 100]}
        expect: {result: [0.6931472, 100]}

  Elu:
    base: unary
    doc: Computes `alpha * (exp(input) - 1)` below zero, and else the input.
    members:
      alpha: {type: float, default: 1}
    compute: where(input < 0, alpha * expm1(input), input)
    gradient:
      input: where(input < 0, grad * alpha * exp(minimum(input, 0)), grad)
    onnx: Elu
    examples:
      - given: {input: [-1, 2]}
        expect: {result: [-0.6321206, 2]}

  Celu:
    base: unary
    doc: Computes `alpha * expm1(input / alpha)` below zero, and else the input.
    members:
      alpha: {type: float, default: 1, domain: [0.25, 3]}
    compute: where(input < 0, alpha * expm1(input / alpha), input)
    onnx: Celu
    examples:
      - given: {input: [-2, 3], alpha: 2}
        expect: {result: [-1.26424112, 3]}

  Selu:
    base: unary
    doc: Computes `gamma * elu(input, alpha)`. The defaults keep a mean of 0 and a variance of 1.
    members:
      alpha: {type: float, default: 1.6732632423543772}
      gamma: {type: float, default: 1.0507009873554805}
    compute: gamma * elu(input, alpha)
    onnx: Selu
    examples:
      - given: {input: [-1, 2]}
        expect: {result: [-1.11133074, 2.10140197]}

  Mish:
    base: unary
    doc: Computes `input * tanh(softplus(input))`.
    compute: input * tanh(softplus(input))
    onnx: Mish
    examples:
      - given: {input: [-1, 0, 2]}
        expect: {result: [-0.30340146, 0, 1.94395896]}

  HardSigmoid:
    base: unary
    doc: Computes `alpha * input + beta`, limited to the range from 0 to 1.
    method: hardsigmoid
    members:
      alpha: {type: float, default: 0.16666666666666666}
      beta: {type: float, default: 0.5}
    compute: clip(alpha * input + beta, 0, 1)
    gradient:
      input: where(-beta < alpha * input < 1 - beta, grad * alpha, 0)
    onnx: HardSigmoid
    examples:
      - given: {input: [-5, 1, 5], alpha: 0.25}
        expect: {result: [0, 0.75, 1]}

  HardSwish:
    base: unary
    doc: Computes `input * hardsigmoid(input)`.
    method: hardswish
    compute: input * hardsigmoid(input)
    gradient:
      input: grad * where(abs(input) < 3, input / 3 + 0.5, hardsigmoid(input))
    onnx: HardSwish
    examples:
      - given: {input: [-4, 1.5, 4]}
        expect: {result: [0, 1.125, 4]}

  Gelu:
    base: unary
    doc: >-
      Computes `input` times the standard normal distribution function of `input`. With
      `approximate="tanh"`, a tanh curve close to that function takes its place.
    members:
      approximate: {type: enum, cases: [none, tanh], default: none}
    let:
      # Half of 1 + tanh(x) is sigmoid(2 * x), which does not cancel far below zero.
      logit: input * (sqrt(8 / pi) + 0.044715 * sqrt(8 / pi) * input * input)
      cdf: 0.5 + 0.5 * erf(input * sqrt(0.5)) if approximate == "none" else sigmoid(logit)
      # Further out the density is 0, and a square that overflows would make it NaN.
      near: clip(input, -40, 40)
      density: >-
        exp(-0.5 * near * near) / sqrt(2 * pi) if approximate == "none"
        else cdf * sigmoid(-logit) * (1 + 3 * 0.044715 * near * near) * sqrt(8 / pi)
    compute: input * cdf
    gradient:
      input: grad * (cdf + near * density)
    onnx: [Gelu, {op: Gelu, domain: com.microsoft, members: {approximate: none}}]
    examples:
      - given: {input: [0, 1, -1]}
        expect: {result: [0, 0.8413447, -0.1586553]}
