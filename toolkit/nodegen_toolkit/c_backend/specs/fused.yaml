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
