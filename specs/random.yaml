# Random numbers are a function of `state`, which holds a seed and a count of the numbers so far.
# Each op gives a `next_state`, to pass to the next op and at last to save.
bases:
  random:
    inputs:
      state: &state {type: "uint64[2]", doc: A seed and a count of the numbers drawn so far.}
    members:
      shape: dims
      dtype: {type: dtype, default: float32}
    results:
      result: dtype[*shape]
      next_state: &next_state {type: "uint64[2]", doc: The `state` for the next random op.}
    require:
      - is_float(dtype)

nodes:
  RandomUniform:
    base: random
    doc: Uniformly distributed numbers that are at least 0 and less than 1.
    # This is SplitMix64. Mixing the seed too keeps the numbers of neighbouring seeds apart.
    let:
      seed_1: (state[0] ^ right_shift(state[0], 30)) * 0xBF58476D1CE4E5B9
      seed_2: (seed_1 ^ right_shift(seed_1, 27)) * 0x94D049BB133111EB
      count: state[1] + cast(1 + sum([p * prod(shape[axis + 1:]) for axis, p in enumerate(i)]), uint64)
      word: (seed_2 ^ right_shift(seed_2, 31)) + count * 0x9E3779B97F4A7C15
      word_1: (word ^ right_shift(word, 30)) * 0xBF58476D1CE4E5B9
      word_2: (word_1 ^ right_shift(word_1, 27)) * 0x94D049BB133111EB
      bits: word_2 ^ right_shift(word_2, 31)
      digits: 53 if dtype == float64 else 24 if dtype == float32 else 11 if dtype == float16 else 8
    element:
      - result[*i] = float(right_shift(bits, 64 - digits)) * 2.0 ** -digits
      - next_state[j] = state[j] + cast(j * prod(shape), uint64)
    kernel: nodegen_standard.kernels.random.uniform
    examples:
      - given: {state: [0, 0], shape: [2]}
        expect: {result: [0.88331079, 0.43152797], next_state: [0, 2]}

  RandomNormal:
    base: random
    doc: Normally distributed numbers with a mean of 0 and a standard deviation of 1.
    let:
      first: random_uniform(state, shape, float64)
      second: random_uniform(first.next_state, shape, float64)
      radius: sqrt(-2 * log(1 - first.result))
    lower:
      result: convert_to(radius * cos(2 * pi * second.result), dtype)
      next_state: second.next_state
    examples:
      - given: {state: [0, 0], shape: []}
        expect: {result: -1.8839083, next_state: [0, 2]}

  Dropout:
    doc: >-
      Sets each element to 0 with the probability `ratio`, and divides the others by `1 - ratio`.
      `mask` is true for those that stay.
    types: {T: float}
    inputs:
      input: T[*shape]
      ratio: {type: "T[]", domain: [0, 0.9]}
      state: *state
    let:
      drawn: random_uniform(state, shape, float32)
      stays: drawn.result >= convert_to(ratio, float32)
    results:
      result: T[*shape]
      mask: bool[*shape]
      next_state: *next_state
    lower:
      result: where(stays, input / (1 - ratio), 0)
      mask: stays
      next_state: drawn.next_state
    examples:
      - given: {input: [3, 3], ratio: 0.5, state: [0, 0]}
        expect: {result: [6, 0], mask: [true, false], next_state: [0, 2]}
