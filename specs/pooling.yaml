functions:
  pooled: nodegen_standard.functions.pooled
  resized: nodegen_standard.functions.resized

bases:
  pool:
    inputs:
      input: T[n, a, b, *rest]
    members: &window
      kernels: unsigneds
      strides: {type: unsigneds, default: [], doc: An empty list means 1 for each axis.}
      pads:
        type: unsigneds
        default: []
        doc: The count before each spatial axis, then after each.
      dilations: {type: unsigneds, default: []}
      ceil_mode: {type: bool, default: false, doc: Keep a last window that overhangs the pads.}
      layout: &layout {type: enum, cases: [NCHW, NHWC], default: NCHW}
    let:
      shape: pooled(input.shape, kernels, strides, pads, dilations, ceil_mode, layout)
    results:
      result: T[*shape]
    gradient: instr
  pooling:
    base: [pool, image, sliding]
    let:
      geometry: window(image_sizes, kernels, strides, pads, dilations, ceil_mode)

nodes:
  MaxPool:
    base: pooling
    doc: The largest element of each window, and where it is. `kernels` is the size of the window.
    types: {T: number}
    results:
      argmax:
        type: int64[*shape]
        doc: The flat index in `input` of the first largest element, or -1 if all are pads.
    exact: true
    let:
      flat: sum([p * prod(input.shape[axis + 1:]) for axis, p in enumerate(place)])
      is_largest: input[*place] == result[sample, *i] or isnan(input[*place])
      first: min(flat for k in ndindex(kernels) if is_inside and is_largest)
    element:
      - result[sample, *i] = max(input[*place] for k in ndindex(kernels) if is_inside)
      - argmax[sample, *i] = where(first < input.size, first, -1)
    # An element past the last takes the windows of pads alone, whose argmax is -1.
    lower_gradient:
      input: >-
        reshape(
          scatter_data(
            splat([input.size + 1], 0, T), reshape(argmax, [*shape, 1]), result_grad, True
          )[:input.size],
          input.shape
        )
    examples:
      - given: {input: [[[[1, 5, 2, 0], [3, 4, 8, 6]]]], kernels: [2, 2], strides: [2, 2]}
        expect: {result: [[[[5, 8]]]], argmax: [[[[1, 6]]]]}

  AvgPool:
    base: pooling
    doc: The mean of each window. `kernels` is the size of the window.
    types: {T: float}
    members:
      count_include_pads: &count_pads {type: bool, default: true, doc: Pads count as zeros.}
    let:
      # With `ceil_mode`, a window may reach past the pads.
      is_in_pads: all([x < size + pad for x, size, pad in zip(at, geometry.sizes, geometry.after)])
      count: sum(int(is_in_pads if count_include_pads else is_inside) for k in ndindex(kernels))
    element: >-
      result[sample, *i] =
      sum(float(input[*place]) for k in ndindex(kernels) if is_inside) / max(count, 1)
    lower_gradient: nodegen_standard.rewrites.pooling.avg_pool_gradient
    examples:
      - given: {input: [[[2, 4, 9]]], kernels: [2], pads: [1, 0]}
        expect: {result: [[[1, 3, 6.5]]]}
      - given: {input: [[[2, 4, 9]]], kernels: [2], pads: [1, 0], count_include_pads: false}
        expect: {result: [[[2, 3, 6.5]]]}

  AdaptiveAvgPool:
    base: image
    doc: >-
      Divides the spatial axes into `sizes` cells, and gives the mean of each. Where an axis of `s`
      elements has `k` cells, cell `i` covers those from floor(i * s / k) up to ceil((i + 1) * s /
      k).
    types: {T: float}
    inputs:
      input: T[n, a, b, *rest]
    members: {sizes: dims, layout: *layout}
    results:
      result: T[*resized(input.shape, sizes, layout)]
    let:
      cells: result.shape[1:-1] if layout == "NHWC" else result.shape[2:]
      starts: "[p * size // count for p, size, count in zip(position, image_sizes, cells)]"
      ends: "[((p + 1) * size + count - 1) // count for p, size, count in zip(position, image_sizes, cells)]"
      lengths: "[end - start for start, end in zip(starts, ends)]"
      at: "[start + q for start, q in zip(starts, k)]"
    element: result[sample, *i] = sum(float(input[*place]) for k in ndindex(lengths)) / prod(lengths)
    gradient: instr
    lower_gradient: nodegen_standard.rewrites.pooling.adaptive_avg_pool_gradient
    examples:
      - given: {input: [[[1, 2, 6]]], sizes: [2]}
        expect: {result: [[[1.5, 4]]]}

instrs:
  MaxPool:
    doc: Finds each window's largest element.
    operands:
      dest: out
      argmax: {kind: out, optional: true}
      src: in
    members: *window
    verify:
      - same_element_type: [dest, src]
      - same_shape: [dest, argmax]
    auto_irgen: MaxPool
    kernel: nodegen_standard.kernels.pooling.max_pool
    gradient:
      original: [argmax]
      grads: [dest, src]
      kernel: nodegen_standard.kernels.pooling.max_pool_grad

  AvgPool:
    doc: Averages each window.
    operands: {dest: out, src: in}
    members: {<<: *window, count_include_pads: *count_pads}
    verify:
      - same_element_type: [dest, src]
    auto_irgen: AvgPool
    kernel: nodegen_standard.kernels.pooling.avg_pool
    gradient:
      grads: [dest, src]
      kernel: nodegen_standard.kernels.pooling.avg_pool_grad

  AdaptiveAvgPool:
    doc: Averages cells of the spatial axes.
    operands: {dest: out, src: in}
    members: {layout: *layout}
    verify:
      - same_element_type: [dest, src]
      - type_check: dest.ndim == src.ndim > 2
      - type_check: >-
          dest.shape
          == resized(src.shape, dest.shape[2:] if layout == "NCHW" else dest.shape[1:-1], layout)
    auto_irgen: AdaptiveAvgPool
    kernel: nodegen_standard.kernels.pooling.adaptive_avg_pool
    gradient:
      grads: [dest, src]
      kernel: nodegen_standard.kernels.pooling.adaptive_avg_pool_grad
