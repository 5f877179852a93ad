nodes:
  FloorDiv:
    base: binary
    doc: The quotient, rounded down, or towards zero with `truncate`.
    types: {T: number}
    members:
      truncate: {type: bool, default: false}
    let:
      was_rounded_up: (fmod(lhs, rhs) != 0) & ((lhs < 0) != (rhs < 0))
    compute: >-
      trunc(lhs / rhs) if truncate else floor(lhs / rhs) if is_float(T)
      else lhs / rhs - cast(was_rounded_up, T)
    examples:
      - given: {lhs: [7, -7], rhs: [2, 2]}
        expect: {result: [3, -4]}
        types: {T: int32}

  Modulo:
    base: unary
    doc: The remainder, which has the sign of the input or of the divisor.
    types: {T: [int32, int64]}
    members:
      divisor: int
      sign_follow_divisor: {type: bool, default: false}
    require: [0 < abs(divisor) <= dtype_max(T)]
    compute: input % divisor if sign_follow_divisor else fmod(input, divisor)
    examples:
      - given: {input: [7, -7], divisor: 3, sign_follow_divisor: true}
        expect: {result: [1, 2]}

  Logit:
    base: unary
    doc: Computes `log(p / (1 - p))`, where `p` is the input kept `epsilon` away from 0 and 1.
    inputs:
      input: {type: "T[*shape]", domain: [0.05, 0.95]}
    members:
      epsilon: {type: float, default: 1e-6}
    let:
      p: clip(input, epsilon, 1 - epsilon)
    require: [0 <= epsilon < 0.5]
    compute: log(p / (1 - p))
    examples:
      - given: {input: [0.5, 1], epsilon: 0.2}
        expect: {result: [0, 1.38629436]}

  ReplaceNaN:
    base: unary
    doc: The input, with `value` in place of each NaN.
    method: replace_nan
    members: {value: float}
    compute: where(isnan(input), value, input)
    examples:
      - given: {input: [1, .nan], value: 7}
        expect: {result: [1, 7]}

  ThresholdGrad:
    base: unary
    doc: The gradient of a threshold, which is `grad` where the input is above it and else 0.
    inputs:
      grad: T[*shape]
    members: {threshold: float}
    compute: where(input <= threshold, 0, grad)
    examples:
      - given: {input: [1, 2], grad: [5, 6], threshold: 1}
        expect: {result: [0, 6]}

  BatchBoxCox:
    doc: >-
      The Box-Cox transform of each column: `(x ** lambda1 - 1) / lambda1` for
      `x = max(input + lambda2, 1e-6)`, and `log(x)` where `lambda1` is 0.
    types: {T: float}
    inputs:
      input: {type: "T[rows, n]", domain: [0.5, 4]}
      lambda1: {type: "T[n]", domain: [-2, 2]}
      lambda2: {type: "T[n]", domain: [0, 1]}
    let:
      logarithm: log(max(input[i, j] + lambda2[j], 1e-6))
      power: logarithm * lambda1[j]
      # The series of expm1(power) / power gives the right gradient near 0 as well.
      ratio: 1 + power * (1 / 2 + power / 6) if abs(power) < 0.01 else expm1(power) / power
    results:
      result: T[rows, n]
    element: result[i, j] = logarithm * ratio
    examples:
      - given: {input: [[1, 2]], lambda1: [0, 2], lambda2: [1, 1]}
        expect: {result: [[0.69314718, 4]]}

  Bucketize:
    base: unary
    doc: For each element, how many of the sorted `boundaries` lie below it.
    members: {boundaries: floats}
    results:
      result: int32[*shape]
    require: ["boundaries == sorted(boundaries)"]
    element: result[*i] = sum(boundary < input[*i] for boundary in boundaries)
    examples:
      - given: {input: [0, 1, 2, 9], boundaries: [1, 3]}
        expect: {result: [0, 0, 1, 2]}

  LookupTable:
    base: unary
    doc: >-
      A function in straight pieces. Piece `p` begins at `starts[p]`, in ascending order, and has the
      intercept and the slope in `table[p]`. The first piece also serves all that lies before it.
    inputs:
      table: T[pieces, 2]
      starts: T[pieces]
    let:
      piece: sum(starts[p] <= input[*i] for p in range(1, pieces))
    require: [pieces > 0]
    element: result[*i] = table[piece, 0] + table[piece, 1] * input[*i]
    examples:
      - given: {input: [-2, 3], table: [[0, -1], [1, 2]], starts: [-9, 0]}
        expect: {result: [2, 7]}

  GaussianFill:
    base: unary
    doc: Normal random numbers in the input's shape. The same `seed` gives the same numbers.
    members:
      mean: {type: float, default: 0}
      scale: {type: float, default: 1}
      seed: {type: unsigned, default: 0}
    let:
      position: sum(j * prod(shape[axis + 1:]) for axis, j in enumerate(i))
      state: scramble(cast(seed, uint64)) + cast(position + 1, uint64) * 0x9E3779B97F4A7C15
      bits: scramble(state)
      radius: sqrt(-2 * log((float(right_shift(bits, 32)) + 0.5) / 2 ** 32))
      angle: 2 * pi * float(bitwise_and(bits, 0xFFFFFFFF)) / 2 ** 32
    element: result[*i] = mean + scale * radius * cos(angle)
    examples:
      - given: {input: [1, 2], mean: 3, scale: 0}
        expect: {result: [3, 3]}
