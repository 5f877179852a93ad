nodes:
  QuantizationProfile:
    doc: >-
      Adds the finite elements of `input` to a histogram of equal bins between the two `limits`,
      the least and the greatest element so far. When the limits widen, each old count is spread
      over the new bins that it overlaps. A histogram of zeros starts a new profile.
    types: {T: float, H: [float32, float64]}
    inputs:
      input: T[*shape]
      histogram: {type: "H[bins]", overwritten: true, domain: [0, 0]}
      limits: {type: "H[2]", overwritten: true}
    require:
      - bins > 0
    kernel: nodegen_standard.kernels.effects.quantization_profile
    examples:
      - given: {input: [0, 1, 1, 4], histogram: [0, 0], limits: [0, 0]}
        expect: {histogram: [3, 1], limits: [0, 4]}
      - given: {input: [8], histogram: [3, 1], limits: [0, 4]}
        expect: {histogram: [4, 1], limits: [0, 8]}

  TraceEvent:
    doc: Writes a monotonic time in microseconds to `data[index]`.
    inputs:
      data: {type: "int64[n]", overwritten: true}
    members: {index: unsigned}
    require:
      - index < n
    unique: true
    kernel: nodegen_standard.kernels.effects.trace_event
    examples:
      - given: {data: [0, 0], index: 1}

  ExternalFunctionCall:
    doc: >-
      Calls the function that `compile` was given as `externals[function_name]`, with a copy of each
      argument. That function must return an array of `result_type`.
    inputs:
      arguments: {type: "_[*_]", variadic: true, optional: true}
    members: &external
      function_name: string
      implementation: {type: string, default: "", doc: Text for a backend. It is never executed.}
      function_kind: {type: string, default: "", doc: "What the text is, such as its language."}
    results: {result: caller}
    side_effects: true
    examples:
      - given: {arguments: [[1, 2], [3]], result_type: "float32[2]", function_name: first}
        expect: {result: [1, 2]}

instrs:
  ExternalFunctionCall:
    doc: Calls a function of the caller's.
    operands:
      dest: out
      arguments: {kind: in, variadic: true, optional: true}
    members: *external
    side_effects: true
    auto_irgen: ExternalFunctionCall
    kernel: nodegen_standard.kernels.effects.call_external
    methods:
      bind_external: nodegen_standard.kernels.effects.bind_external
