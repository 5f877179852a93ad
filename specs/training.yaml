builder_methods:
  differentiate: nodegen_standard.training.differentiate

bases:
  adam:
    types: {T: float}
    inputs:
      weight: T[*shape]
      gradient: T[*shape]
      learning_rate: T[]
      first_moment: {type: "T[*shape]", doc: The running mean of the slopes. It starts as zeros.}
      second_moment:
        type: T[*shape]
        domain: [0.1, 2]
        doc: The running mean of the squares of the slopes. It starts as zeros.
      steps: {type: "int64[]", domain: [0, 20], doc: How many steps were taken before this one.}
    members:
      beta1: {type: float, default: 0.9, domain: [0, 0.9]}
      beta2: {type: float, default: 0.999, domain: [0, 0.999]}
      epsilon: {type: float, default: 1e-8}
    results:
      updated: T[*shape]
      next_first_moment: T[*shape]
      next_second_moment: T[*shape]
      next_steps: int64[]
    require:
      - 0 <= beta1 < 1 and 0 <= beta2 < 1
      - epsilon >= 0 and weight_decay >= 0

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
    let:
      # A gather would count a negative label from the end, but refuses this one.
      picks: where(labels < 0, classes, labels)
    element: result = -sum(log(probabilities[i, labels[i]]) for i in range(n))
    lower: -sum(log(gather_elements(probabilities, picks[:, None], 1)), [0, 1])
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

  Adam:
    base: adam
    doc: >-
      A step of Adam, as `torch.optim.Adam` takes it. With `slope = gradient + weight_decay *
      weight`, `next_first_moment` is `beta1 * first_moment + (1 - beta1) * slope`, and
      `next_second_moment` follows likewise from `beta2` and `slope ** 2`. Dividing each by `1 -
      beta ** next_steps` gives `m` and `v`, and `updated` is `weight - learning_rate * m / (sqrt(v)
      + epsilon)`.
    members:
      weight_decay: {type: float, default: 0}
    let:
      slope: gradient + weight_decay * weight if weight_decay != 0 else gradient
      # In float32, `1 - 0.999 ** count` would have only four digits.
      count: convert_to(steps + 1, float64)
      rate: learning_rate * convert_to(1 / (1 - beta1 ** count), T)
      correction: convert_to(1 / sqrt(1 - beta2 ** count), T)
      # The `where` keeps the root's infinite slope at 0 out of a gradient through the step.
      root: sqrt(where(next_second_moment == 0, 0, next_second_moment))
    lower:
      next_first_moment: beta1 * first_moment + (1 - beta1) * slope
      next_second_moment: beta2 * second_moment + (1 - beta2) * slope * slope
      updated: weight - rate * (next_first_moment / (root * correction + epsilon))
      next_steps: steps + 1
    examples:
      - given:
          weight: [1, 2]
          gradient: [4, -2]
          learning_rate: 0.5
          first_moment: [0, 0]
          second_moment: [0, 0]
          steps: 0
        expect:
          updated: [0.5, 2.5]
          next_first_moment: [0.4, -0.2]
          next_second_moment: [0.016, 0.004]
          next_steps: 1
      - given:
          weight: [2]
          gradient: [1]
          learning_rate: 0.5
          first_moment: [4]
          second_moment: [2]
          steps: 1
          beta1: 0.5
          beta2: 0.5
          epsilon: 2
          weight_decay: 0.5
        expect: {updated: [1.5], next_first_moment: [3], next_second_moment: [3], next_steps: 2}

  AdamW:
    base: adam
    doc: >-
      A step of AdamW, as `torch.optim.AdamW` takes it. The weight is multiplied by
      `1 - learning_rate * weight_decay`, and then takes a step of `adam` without decay.
    method: adamw
    members:
      weight_decay: {type: float, default: 0.01}
    let:
      decayed: weight * (1 - learning_rate * weight_decay) if weight_decay != 0 else weight
      step: adam(decayed, gradient, learning_rate, first_moment, second_moment, steps, beta1, beta2, epsilon)
    lower:
      updated: step.updated
      next_first_moment: step.next_first_moment
      next_second_moment: step.next_second_moment
      next_steps: step.next_steps
    examples:
      - given:
          weight: [4, 8]
          gradient: [4, -2]
          learning_rate: 0.5
          first_moment: [0, 0]
          second_moment: [0, 0]
          steps: 0
          weight_decay: 0.5
        expect:
          updated: [2.5, 6.5]
          next_first_moment: [0.4, -0.2]
          next_second_moment: [0.016, 0.004]
          next_steps: 1

instrs:
  CrossEntropyLoss:
    doc: Sums the negative logarithms of the labelled probabilities.
    operands: {dest: out, probabilities: in, labels: in}
    verify:
      - same_element_type: [dest, probabilities]
    auto_irgen: CrossEntropyLoss
    kernel: nodegen_standard.kernels.training.cross_entropy
    gradient:
      original: [probabilities, labels]
      grads: [dest, probabilities]
      # `where` reads both sides, which checks every label.
      element: >-
        probabilities_grad[i, j] = where(j == labels[i], -dest_grad[()] / probabilities[i, labels[i]], 0)
      kernel: nodegen_standard.kernels.training.cross_entropy_grad
