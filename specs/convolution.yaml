functions:
  convolution_scratch: nodegen_runtime.standard.convolution_scratch

nodes:
  Convolution:
    doc: >-
      Slides filters over any number of spatial axes. With NCHW the filter is
      [out, in / group, *kernel]; with NHWC it is [out, *kernel, in / group]. `pads` has the count
      before each spatial axis, then the count after each. An empty list means strides and
      dilations of 1, and no pads.
    types: {T: float}
    inputs:
      input: T[n, _, _, *_]
      filter: T[m, _, _, *_]
      bias: {type: "T[m]", optional: true}
    members: &members
      strides: {type: unsigneds, default: []}
      pads: {type: unsigneds, default: []}
      dilations: {type: unsigneds, default: []}
      group: {type: unsigned, default: 1}
      layout: {type: enum, cases: [NCHW, NHWC], default: NCHW}
    fused_activation: generated
    # The gradient tells the two sides of a leaky ReLU apart by the sign of the result.
    require:
      - fused_activation != "leaky_relu" or fused_activation_args[0] >= 0
    results: {result: inferred}
    infer: nodegen_runtime.kernels.convolution.result_type
    gradient: instr
    examples:
      - given: {input: [[[[1, 2, 3], [4, 5, 6]]]], filter: [[[[1, 0], [0, -1]]]], bias: [10]}
        expect: {result: [[[[6, 6]]]]}
      - given:
          input: [[[1, 10], [2, 20], [3, 30]]]
          filter: [[[1], [1]], [[1], [-1]]]
          strides: [2]
          pads: [1, 0]
          dilations: [1]
          group: 2
          layout: NHWC
          fused_activation: clip
          fused_activation_args: [-6, 6]
        expect: {result: [[[1, -6], [5, -6]]]}

instrs:
  Convolution:
    doc: Convolves by unfolding the windows into a matrix.
    operands:
      dest: out
      src: in
      filter: in
      bias: {kind: in, optional: true}
      work:
        kind: scratch
        bytes: convolution_scratch(src.type, filter.shape, strides, pads, dilations, group, layout)
    members: *members
    fused_activation: generated
    verify:
      - same_element_type: [dest, src, filter, bias]
    auto_irgen: Convolution
    kernel: nodegen_runtime.kernels.convolution.convolution
    gradient:
      original: [dest, src, filter]
      grads: [dest, src, filter, bias]
      optional: [src, filter]
      kernel: nodegen_runtime.kernels.convolution.convolution_grad
