# Steps of a transformer that exporters write as one op.
nodes:
  BiasGelu:
    doc: The `gelu` of `input + bias`.
    types: {T: float}
    inputs:
      input: T[*batch, n]
      bias: {type: "T[n]", optional: true}
    members:
      approximate: {type: enum, cases: [none, tanh], default: none}
    results:
      result: T[*batch, n]
    lower: gelu(input if bias is None else input + bias, approximate)
    onnx:
      - {op: BiasGelu, domain: com.microsoft, members: {approximate: none}}
      - {op: FastGelu, domain: com.microsoft, members: {approximate: tanh}}
    examples:
      - given: {input: [[0, 0]], bias: [1, -1]}
        expect: {result: [[0.8413447, -0.1586553]]}

  QuickGelu:
    base: unary
    doc: Computes `input * sigmoid(alpha * input)`, which by default is close to `gelu`.
    members:
      alpha: {type: float, default: 1.702}
    lower: silu(input) if alpha == 1 else input * sigmoid(alpha * input)
    onnx: {op: QuickGelu, domain: com.microsoft}
    examples:
      - given: {input: [0, 1], alpha: 1.0986123}
        expect: {result: [0, 0.75]}

  RotaryEmbedding:
    doc: >-
      Rotates pairs of elements of the last axis by angles, given as their cosines and sines, which
      broadcast. Pair `i` is the elements `i` and `i + pairs`, or `2 * i` and `2 * i + 1` if
      `interleaved`. The elements after the pairs stay as they are.
    types: {T: float}
    inputs:
      input: T[*batch, 2 * pairs + rest]
      cosines: T[*angles, pairs]
      sines: T[*angles, pairs]
    members:
      interleaved: {type: bool, default: false}
    let:
      width: 2 * pairs
      first: input[..., :width:2] if interleaved else input[..., :pairs]
      second: input[..., 1:width:2] if interleaved else input[..., pairs:width]
      new_first: first * cosines - second * sines
      new_second: first * sines + second * cosines
      turned: >-
        reshape(concat([new_first[..., None], new_second[..., None]], -1), [*batch, width])
        if interleaved else concat([new_first, new_second], -1)
    results:
      result: T[*batch, width + rest]
    require:
      - broadcasts_to(angles, batch)
    lower: turned if rest == 0 else concat([turned, input[..., width:]], -1)
    examples:
      - given: {input: [1, 2, 3, 4, 5], cosines: [0, 1], sines: [1, 0]}
        expect: {result: [-3, 2, 1, 4, 5]}
      - given: {input: [1, 2, 3, 4], cosines: [0, 1], sines: [1, 0], interleaved: true}
        expect: {result: [-2, 1, 3, 4]}
