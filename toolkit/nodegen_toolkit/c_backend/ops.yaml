# The C backend's own ops. Its `transform` makes them; their NumPy kernels say what they mean.
# `make generate` turns this file into the pack `nodegen_c_ops`.

# Each plans an instruction's C function, or gives None to leave it to its NumPy kernel.
kernels:
  MatMul: {c: nodegen_toolkit.c_backend.products.matmul}
  FullyConnected: {c: nodegen_toolkit.c_backend.products.matmul}
  Convolution: {c: nodegen_toolkit.c_backend.products.convolution}
  MaxPool: {c: nodegen_toolkit.c_backend.streams.pool}
  AvgPool: {c: nodegen_toolkit.c_backend.streams.pool}
  AdaptiveAvgPool: {c: nodegen_toolkit.c_backend.streams.global_pool}
  SoftMax: {c: nodegen_toolkit.c_backend.streams.softmax}
  LogSoftMax: {c: nodegen_toolkit.c_backend.streams.softmax}
  LayerNormalization: {c: nodegen_toolkit.c_backend.streams.layer_normalization}
  BatchedReduceAdd: {c: nodegen_toolkit.c_backend.streams.reduction}
  BatchedReduceMean: {c: nodegen_toolkit.c_backend.streams.reduction}
  Transpose: {c: nodegen_toolkit.c_backend.streams.transpose}
  ExtractTensor: {c: nodegen_toolkit.c_backend.streams.extract}
  InsertTensor: {c: nodegen_toolkit.c_backend.streams.insert}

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
      dtype: {type: dtype, default: float32}
    infer: nodegen_c_reference.fused.loop_type
    kernel: nodegen_c_reference.fused.loop
    kernels: {c: nodegen_toolkit.c_backend.streams.loop}
    in_place: {result: arguments}
    examples:
      - given:
          arguments: [[[1, 2], [3, 4]], [10, -10]]
          steps: [[add, x0, x1], [maximum, t0, 0]]
          shape: [2, 2]
        expect: {result: [[11, 0], [13, 0]]}

  CMatMul:
    base: c_fused
    doc: A matrix product, which is `x0` of an element-wise formula. Internal to the C backend.
    method: c_matmul
    inputs:
      lhs: float32[_, _, *_]
      rhs: float32[_, _, *_]
      arguments: *arguments
    members:
      steps: nodegen_c_reference.scalar.ScalarProgram
      transpose_lhs: {type: bool, default: false}
      transpose_rhs: {type: bool, default: false}
    infer: nodegen_c_reference.fused.matmul_type
    kernel: nodegen_c_reference.fused.matmul
    kernels: {c: nodegen_toolkit.c_backend.products.matmul}
    in_place: {result: arguments}
    examples:
      - given:
          lhs: [[1, 2], [3, 4]]
          rhs: [[1], [10]]
          arguments: [[100]]
          steps: [[add, x0, x1]]
        expect: {result: [[121], [143]]}

  CConvolution:
    base: c_fused
    doc: A channels-last convolution, which is `x0` of a formula. Internal to the C backend.
    method: c_convolution
    inputs:
      input: float32[_, _, _, *_]
      filter: float32[_, _, _, *_]
      arguments: *arguments
    members:
      steps: nodegen_c_reference.scalar.ScalarProgram
      strides: {type: unsigneds, default: []}
      pads: {type: unsigneds, default: []}
      dilations: {type: unsigneds, default: []}
      group: {type: unsigned, default: 1}
    infer: nodegen_c_reference.fused.convolution_type
    kernel: nodegen_c_reference.fused.convolution
    kernels: {c: nodegen_toolkit.c_backend.products.convolution}
    in_place: {result: arguments}
    examples:
      - given:
          input: [[[1], [2], [4]]]
          filter: [[[1], [-1]]]
          arguments: [[10]]
          steps: [[mul, x0, x1]]
        expect: {result: [[[-10], [-20]]]}

  CAttention:
    base: c_fused
    doc: >-
      `weight_steps(softmax(steps(query @ key * scale))) @ value`, transposed by `perm`. Each
      view lists the first element, the shape and the strides of what is read from an input.
      Internal to the C backend.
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
      perm: unsigneds
    infer: nodegen_c_reference.fused.attention_type
    kernel: nodegen_c_reference.fused.attention
    kernels: {c: nodegen_toolkit.c_backend.products.attention}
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
          perm: [0, 1]
        expect: {result: [[7]]}

rewrites:
  ChannelsLastForC:
    doc: Only channels-last convolutions have a C form, so even a filter that varies is transposed.
    backend: c
    stage: layout
    match: convolution(x, w, b, strides, pads, dilations, group, "NCHW", act, args)
    when: x.dtype == float32
    let:
      last: to_last(x.ndim)
    replace: >-
      transpose(
        convolution(
          transpose(x, last), transpose(w, last), b, strides, pads, dilations, group, "NHWC", act, args
        ),
        to_first(x.ndim)
      )
    examples:
      - given: {x: {shape: [2, 3, 5, 6]}, w: {shape: [4, 3, 2, 3]}, b: {shape: [4]}}

  KeepWeightsUntransposedForC:
    doc: Packing reads either layout, and a folded transpose would be a second copy of the weights.
    backend: c
    match: matmul(a, transpose(constant(b), perm), left, right)
    when: swaps_last_two(perm) and b.dtype == float32
    replace: matmul(a, b, left, not right)
    shared: true
    examples:
      - given: {a: {shape: [3, 4]}, b: {shape: [5, 4]}, perm: [1, 0]}
