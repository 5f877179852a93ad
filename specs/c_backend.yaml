# The C backend's own ops. Its `transform` makes them; their NumPy kernels say what they mean.
backends:
  c: nodegen_runtime.c_backend.CBackend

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
      steps: string
      shape: dims
      dtype: {type: dtype, default: float32}
    infer: nodegen_runtime.c_backend.ops.loop_type
    kernel: nodegen_runtime.c_backend.ops.loop
    in_place: {result: arguments}
    examples:
      - given:
          arguments: [[[1, 2], [3, 4]], [10, -10]]
          steps: t0 = add(x0, x1); t1 = maximum(t0, 0.0)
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
      steps: string
      transpose_lhs: {type: bool, default: false}
      transpose_rhs: {type: bool, default: false}
    infer: nodegen_runtime.c_backend.ops.matmul_type
    kernel: nodegen_runtime.c_backend.ops.matmul
    in_place: {result: arguments}
    examples:
      - given:
          lhs: [[1, 2], [3, 4]]
          rhs: [[1], [10]]
          arguments: [[100]]
          steps: t0 = add(x0, x1)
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
      steps: string
      strides: {type: unsigneds, default: []}
      pads: {type: unsigneds, default: []}
      dilations: {type: unsigneds, default: []}
      group: {type: unsigned, default: 1}
    infer: nodegen_runtime.c_backend.ops.convolution_type
    kernel: nodegen_runtime.c_backend.ops.convolution
    in_place: {result: arguments}
    examples:
      - given:
          input: [[[1], [2], [4]]]
          filter: [[[1], [-1]]]
          arguments: [[10]]
          steps: t0 = mul(x0, x1)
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
      steps: string
      weight_steps: string
      perm: unsigneds
    infer: nodegen_runtime.c_backend.ops.attention_type
    kernel: nodegen_runtime.c_backend.ops.attention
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
          steps: t0 = add(x0, x1)
          weight_steps: ""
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
