bases:
  loss:
    types: {T: float}
    inputs:
      input: T[*shape]
      target: T[*shape]
    members:
      reduction:
        type: enum
        cases: [mean, sum, none]
        default: mean
        doc: Whether the result is the mean of the losses, their sum, or the loss of each element.
    results:
      result: T[*(shape if reduction == "none" else [])]
    lower: >-
      losses if reduction == "none" else mean(losses, range(len(shape))) if reduction == "mean"
      else sum(losses, range(len(shape)))

nodes:
  MSELoss:
    base: loss
    doc: The squares of the differences between `input` and `target`.
    let:
      gap: input - target
      losses: gap * gap
    examples:
      - given: {input: [1, 5], target: [2, 2]}
        expect: {result: 5}

  BinaryCrossEntropyWithLogits:
    base: loss
    doc: >-
      Computes `-target * log(p) - (1 - target) * log(1 - p)` for `p = sigmoid(input)`, without
      overflow. `weight` scales each loss, and `pos_weight` its first term. Both broadcast.
    inputs:
      target: {type: "T[*shape]", domain: [0, 1]}
      weight: {type: "T[*_]", optional: true}
      pos_weight: {type: "T[*_]", optional: true}
    let:
      missed: target * softplus(-input)
      plain: (missed if pos_weight is None else pos_weight * missed) + (1 - target) * softplus(input)
      losses: plain if weight is None else weight * plain
    require:
      - weight is None or broadcasts_to(weight.shape, shape)
      - pos_weight is None or broadcasts_to(pos_weight.shape, shape)
    examples:
      - given: {input: [0, 2], target: [1, 0], weight: [1, 2], pos_weight: 3, reduction: none}
        expect: {result: [2.07944154, 4.25385602]}

  SigmoidCrossEntropyWithLogits:
    doc: The mean of `binary_cross_entropy_with_logits` along the last axis.
    types: {T: float}
    inputs:
      logits: T[*batch, classes]
      targets: {type: "T[*batch, classes]", domain: [0, 1]}
    results:
      result: T[*batch]
    lower: mean(binary_cross_entropy_with_logits(logits, targets, reduction="none"), [-1])
    examples:
      - given: {logits: [[0, 2]], targets: [[1, 0]]}
        expect: {result: [1.41003760]}
