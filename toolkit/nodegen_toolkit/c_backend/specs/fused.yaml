# The C backend's own ops. Their NumPy kernels say what they mean.

bases:
  c_fused:
    backend: c
    serialize: false
    results: {result: inferred}

nodes:
  CLoop:
    base: c_fused
    doc: A run of element-wise ops as one loop. Internal to the C backend.
    method: c_loop
    inputs:
      arguments: &arguments {type: "_[*_]", variadic: true, optional: true}
    members:
      steps: nodegen_c_reference.scalar.ScalarProgram
      shape: dims
    infer: nodegen_c_reference.fused.loop_type
    kernel: nodegen_c_reference.fused.loop
    kernels: {c: nodegen_toolkit.c_backend.planners.streams.loop}
    in_place: {result: arguments}
    examples:
      - given:
          arguments: [[[1, 2], [3, 4]], [10, -10]]
          steps: [[add, x0, x1], [maximum, t0, 0]]
          shape: [2, 2]
        expect: {result: [[11, 0], [13, 0]]}

  CElement:
    base: c_fused
    doc: An `element` formula with its element-wise neighbours. Internal to the C backend.
    method: c_element
    inputs:
      arguments: *arguments
    members:
      steps: nodegen_c_reference.elements.LoopProgram
      shape: dims
      sizes: {type: ints, default: []}
    infer: nodegen_c_reference.elements.element_type
    kernel: nodegen_c_reference.elements.element
    kernels: {c: nodegen_toolkit.c_backend.planners.elements.fused}
    examples:
      - given:
          arguments: [[[1, -2], [3, 4]]]
          steps: [[counter, 2], [load, 1, x0, t0], [sum, t0, t1, 0], [maximum, t2, 0]]
          shape: [2]
        expect: {result: [0, 7]}

  CReduce:
    base: c_fused
    doc: A reduction of a formula's values, which have that shape. Internal to the C backend.
    method: c_reduce
    inputs:
      arguments: *arguments
    members:
      steps: nodegen_c_reference.scalar.ScalarProgram
      shape: dims
      mode: {type: enum, cases: [sum, mean, max, min]}
      axes: ints
      keepdims: {type: bool, default: false}
    infer: nodegen_c_reference.fused.reduce_type
    kernel: nodegen_c_reference.fused.reduce
    kernels: {c: nodegen_toolkit.c_backend.planners.reductions.fused_reduction}
    examples:
      - given:
          {arguments: [[[1, 2], [3, 4]], [1, 10]], steps: [[mul, x0, x1]], shape: [2, 2], mode: sum,
           axes: [1]}
        expect: {result: [21, 43]}

  CMatMul:
    base: c_fused
    doc: >-
      A matrix product, which is `x0` of an element-wise formula. Internal to the C backend.
      With uint8 on the left and int8 on the right, the sums are int32. All others are float32, and
      the right side is first converted to the type of the left. With a block size, the right side
      is levels, which have a scale and a zero point for each column and block of rows.
    method: c_matmul
    types: {L: &left_types [float32, bfloat16, uint8], R: storable}
    inputs:
      lhs: L[_, _, *_]
      rhs: R[_, _, *_]
      arguments: *arguments
      scale: {type: "float32[_, _]", optional: true}
      zero_point: {type: "R[_, _]", optional: true}
    members:
      steps: nodegen_c_reference.scalar.ScalarProgram
      transpose_lhs: {type: bool, default: false}
      transpose_rhs: {type: bool, default: false}
      block_size: {type: unsigned, default: 0}
    infer: nodegen_c_reference.fused.matmul_type
    kernel: nodegen_c_reference.fused.matmul
    kernels: {c: nodegen_toolkit.c_backend.planners.products.matmul}
    in_place: {result: arguments}
    examples:
      - given:
          lhs: [[1, 2], [3, 4]]
          rhs: [[1], [10]]
          arguments: [[100]]
          steps: [[add, x0, x1]]
        expect: {result: [[121], [143]]}
      - given: {lhs: [[200, 1]], rhs: [[-100], [3]], steps: [[add.int32, x0, 7]]}
        types: {L: uint8, R: int8}
        expect: {result: [[-19990]]}
      - given:
          {lhs: [[1, 10]], rhs: [[3], [4]], scale: [[0.5, 2]], zero_point: [[1, 8]], block_size: 1,
           steps: []}
        types: {L: float32, R: uint4}
        expect: {result: [[-79]]}

  CConvolution:
    base: c_fused
    doc: >-
      A channels-last convolution, which is `x0` of a formula. Internal to the C backend. Its types
      are those of `c_matmul`, and a depthwise filter for uint8 is int32 whose numbers fit 16 bits.
    method: c_convolution
    types: {L: *left_types, R: number}
    inputs:
      input: L[_, _, _, *_]
      filter: R[_, _, _, *_]
      arguments: *arguments
      pad: {type: "uint8[]", optional: true, doc: What the pads hold. None means zeros.}
    members:
      steps: nodegen_c_reference.scalar.ScalarProgram
      strides: {type: unsigneds, default: []}
      pads: {type: unsigneds, default: []}
      dilations: {type: unsigneds, default: []}
      group: {type: unsigned, default: 1}
      may_round: {type: bool, default: false, doc: Winograd's method may multiply in bfloat16.}
    infer: nodegen_c_reference.fused.convolution_type
    kernel: nodegen_c_reference.fused.convolution
    kernels: {c: nodegen_toolkit.c_backend.planners.convolutions.convolution}
    in_place: {result: arguments}
    examples:
      - given:
          input: [[[1], [2], [4]]]
          filter: [[[1], [-1]]]
          arguments: [[10]]
          steps: [[mul, x0, x1]]
        expect: {result: [[[-10], [-20]]]}
      - given: {input: [[[1], [2]]], filter: [[[3], [-1]]], pad: 100, pads: [1, 0], steps: []}
        types: {L: uint8, R: int8}
        expect: {result: [[[299], [1]]]}

  CAttention:
    base: c_fused
    doc: >-
      `result_steps(weight_steps(softmax(steps(query * scale @ key))) @ value)`, transposed by
      `perm`. Each view lists the first element, the shape and the strides of what is read from an
      input. Internal to the C backend.
    method: c_attention
    inputs:
      query: float32[*_]
      key: float32[*_]
      value: float32[*_]
      arguments: *arguments
    members:
      query_view: unsigneds
      key_view: unsigneds
      value_view: unsigneds
      scale: float
      steps: nodegen_c_reference.scalar.ScalarProgram
      weight_steps: nodegen_c_reference.scalar.ScalarProgram
      result_steps: nodegen_c_reference.scalar.ScalarProgram
      perm: unsigneds
    infer: nodegen_c_reference.fused.attention_type
    kernel: nodegen_c_reference.fused.attention
    kernels: {c: nodegen_toolkit.c_backend.planners.attention.attention}
    examples:
      - given:
          query: [2]
          key: [0, 1.0986123]
          value: [4, 8]
          arguments: [[1]]
          query_view: [0, 1, 1, 1, 1]
          key_view: [0, 1, 2, 2, 1]
          value_view: [0, 2, 1, 1, 1]
          scale: 0.5
          steps: [[add, x0, x1]]
          weight_steps: []
          result_steps: []
          perm: [0, 1]
        expect: {result: [[7]]}
