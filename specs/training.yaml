builder_methods:
  differentiate: nodegen_runtime.released.training.differentiate

nodes:
  Detach:
    base: unary
    doc: The input itself, through which no gradient flows.
    exact: true
    lower: input
    gradient: {input: 0}
    surrogate_gradient: true
    examples:
      - given: {input: [1, 2]}
        expect: {result: [1, 2]}

  CrossEntropyLoss:
    doc: Computes `-sum(log(probabilities[i, labels[i]]))` over the rows `i`.
    types: {T: float, I: [int32, int64]}
    inputs:
      probabilities: {type: "T[n, classes]", domain: [0.1, 1]}
      labels: I[n]
    results:
      result: T[]
    lower: -sum(log(gather_elements(probabilities, labels[:, None], 1)), [0, 1])
    gradient: instr
    examples:
      - given: {probabilities: [[0.5, 0.5], [0.75, 0.25]], labels: [0, 1]}
        expect: {result: 2.0794415}

  SGD:
    doc: >-
      A step of gradient descent. With
      `slope = (gradient + l1_decay * sign(weight) + l2_decay * weight) / batch_size`, the `step` is
      `momentum * velocity - learning_rate * slope`, and `updated` is `weight + step`.
    method: sgd
    types: {T: float}
    inputs:
      weight: T[*shape]
      gradient: T[*shape]
      learning_rate: T[]
      velocity: {type: "T[*shape]", optional: true, doc: The previous step. None means zeros.}
    members:
      momentum: {type: float, default: 0}
      l1_decay: {type: float, default: 0}
      l2_decay: {type: float, default: 0}
      batch_size: {type: unsigned, default: 1}
    let:
      with_l1: gradient + l1_decay * sign(weight) if l1_decay != 0 else gradient
      decayed: with_l1 + l2_decay * weight if l2_decay != 0 else with_l1
      descent: decayed * (learning_rate * convert_to(-1 / splat([], batch_size, float64), T))
      change: descent if velocity is None else momentum * velocity + descent
    results:
      updated: T[*shape]
      step: {type: "T[*shape]", doc: The velocity for the next step.}
    require:
      - batch_size > 0
    lower: {updated: weight + change, step: change}
    examples:
      - given: {weight: [1, 2], gradient: [4, -2], learning_rate: 0.5}
        expect: {updated: [-1, 3], step: [-2, 1]}
      - given:
          weight: [1, -2]
          gradient: [4, 2]
          learning_rate: 0.5
          velocity: [2, 4]
          momentum: 0.5
          l1_decay: 1
          l2_decay: 3
          batch_size: 2
        expect: {updated: [0, 1.25], step: [-1, 3.25]}

instrs:
  CrossEntropyLoss:
    doc: Sums the negative logarithms of the labelled probabilities.
    operands: {dest: out, probabilities: in, labels: in}
    verify:
      - same_element_type: [dest, probabilities]
    auto_irgen: CrossEntropyLoss
    kernel: nodegen_runtime.kernels.training.cross_entropy
    gradient:
      original: [probabilities, labels]
      grads: [dest, probabilities]
      kernel: nodegen_runtime.kernels.training.cross_entropy_grad
