# In Glow a tensor's type has a scale and an offset. Here they are members of the op.
bases:
  to_integers:
    members:
      scale: &scale {type: float, domain: [0.05, 2]}
      offset: &offset {type: int, default: 0}
    require: [0 < scale < inf]

  from_integers:
    members:
      input_scale: *scale
      input_offset: *offset

  dynamic:
    inputs:
      input: float32[batch, k]
      weights: int8[k, n]
      bias: float32[n]
    members:
      is_symmetric: {type: bool, default: true}
      is_per_batch_element: {type: bool, default: true}
    let:
      axes: "[1] if is_per_batch_element else [0, 1]"
      low: minimum(amin(input, axes, keepdims=True), 0)
      high: maximum(amax(input, axes, keepdims=True), 0)
      span: maximum(-low, high) / 127 if is_symmetric else (high - low) / 255
      step: where(span == 0, 1, span)
      levels: round(input / step)
      least: round(low / step)
      rounded: step * (levels if is_symmetric else minimum(levels, least + 255))
    results:
      result: float32[batch, n]
    require: [k > 0]
    lower: fully_connected(rounded, real_weights, bias)
    # Rounding has no useful slope, and these ops are for inference.
    surrogate_gradient: true

nodes:
  Quantize:
    base: [unary, to_integers]
    doc: Computes `round(input / scale) + offset`, limited to the range of `dtype`.
    members:
      dtype: {type: dtype, default: int8}
    results:
      result: dtype[*shape]
    require: ["dtype in [int8, uint8, int16, int32]"]
    compute: clip(cast(round(input / scale), float64) + offset, dtype_min(dtype), dtype_max(dtype))
    examples:
      - given: {input: [1, -100], scale: 0.25, offset: 1}
        expect: {result: [5, -128]}

  Dequantize:
    base: [unary, to_integers]
    doc: Computes `(input - offset) * scale`.
    types: {T: [int8, uint8, int16, int32]}
    results:
      result: float32[*shape]
    compute: cast(cast(input, int64) - offset, float32) * scale
    examples:
      - given: {input: [5, -127], scale: 0.25, offset: 1}
        expect: {result: [1, -32]}

  RescaleQuantized:
    base: [unary, from_integers, to_integers]
    doc: The same numbers with another scale and offset.
    types: {T: [int8, uint8, int16, int32]}
    compute: quantize(dequantize(input, input_scale, input_offset), scale, offset, T)
    examples:
      - given: {input: [3, 100], input_scale: 1, scale: 0.5, offset: 1}
        expect: {result: [7, 127]}
        types: {T: int8}

  IntLookupTable:
    doc: Maps each integer through a table that has an entry for every value, from the least on.
    types: {I: [int8, uint8, int16], T: any}
    inputs:
      input: I[*shape]
      mapping: T[n]
    results:
      result: T[*shape]
    require: [n == dtype_max(I) - dtype_min(I) + 1]
    exact: true
    element: result[*i] = mapping[input[*i] - dtype_min(I)]
    examples:
      - given: {input: [-128, 127], mapping: {shape: [256]}}
        expect: {result: {shape: [2]}}
        types: {I: int8}

  RowwiseQuantizedFullyConnected:
    base: [from_integers, to_integers]
    doc: Multiplies by the transpose of `weights`, each row of which has its own scale and offset.
    inputs:
      input: int8[batch, depth]
      weights: int8[n, depth]
      scales: {type: "float32[n]", domain: [0.05, 1]}
      offsets: int32[n]
      bias: int32[n]
    members:
      bias_scale: *scale
      bias_offset: *offset
    let:
      unit: input_scale * scales[j]
      total: sum((input[b, k] - input_offset) * (weights[j, k] - offsets[j]) for k in range(depth))
      shift: round(dequantize(bias[j], bias_scale, bias_offset) / unit)
    results:
      result: int8[batch, n]
    element: result[b, j] = quantize((float(total) + float(shift)) * float(unit), scale, offset)
    examples:
      - given:
          {input: [[1, 2]], weights: [[4, 5]], scales: [0.5], offsets: [1], bias: [3],
           input_scale: 2, scale: 1, bias_scale: 1}
        expect: {result: [[14]]}

  ChannelwiseQuantizedConvolution:
    base: [from_integers, to_integers]
    doc: >-
      An NHWC convolution whose filter and bias have a scale and an offset for each output channel.
      `pads` has the top, left, bottom and right.
    inputs:
      input: int8[batch, h, w, channels]
      filter: int8[outputs, rows, columns, depth]
      bias: int32[outputs]
      filter_scales: {type: "float32[outputs]", domain: [0.05, 1]}
      filter_offsets: int32[outputs]
      bias_scales: {type: "float32[outputs]", domain: [0.05, 1]}
      bias_offsets: int32[outputs]
    members:
      strides: {type: unsigneds, default: [1, 1]}
      pads: {type: unsigneds, default: [0, 0, 0, 0]}
      dilations: {type: unsigneds, default: [1, 1]}
      group: {type: unsigned, default: 1}
    let:
      height: (h + pads[0] + pads[2] - (rows - 1) * dilations[0] - 1) // strides[0] + 1
      width: (w + pads[1] + pads[3] - (columns - 1) * dilations[1] - 1) // strides[1] + 1
      y: i * strides[0] - pads[0] + row * dilations[0]
      x: j * strides[1] - pads[1] + column * dilations[1]
      pixel: input[b, y, x, o // (outputs // group) * depth + c] - input_offset
      total: >-
        sum(pixel * (filter[o, row, column, c] - filter_offsets[o])
        for row in range(rows) for column in range(columns) if 0 <= y < h and 0 <= x < w
        for c in range(depth))
      unit: input_scale * filter_scales[o]
      shift: round(float(bias[o] - bias_offsets[o]) * bias_scales[o] / unit)
    results:
      result: int8[batch, height, width, outputs]
    require:
      - len(strides) == len(dilations) == 2 and len(pads) == 4
      - all(step > 0 for step in [*strides, *dilations, group])
      - channels == depth * group and outputs % group == 0
      - height > 0 and width > 0
    element: result[b, i, j, o] = quantize((float(total) + float(shift)) * float(unit), scale, offset)
    examples:
      - given:
          {input: [[[[1], [2]]]], filter: [[[[3], [4]]]], bias: [2], filter_scales: [1],
           filter_offsets: [0], bias_scales: [1], bias_offsets: [0], input_scale: 1, scale: 1,
           pads: [0, 1, 0, 0]}
        expect: {result: [[[[6], [13]]]]}

  DynamicQuantizedFullyConnected:
    base: [dynamic, to_integers]
    doc: >-
      Rounds the input to 8 bits by its own range, and multiplies by weights that have one `scale`
      and `offset`.
    let:
      real_weights: dequantize(weights, scale, offset)
    examples:
      - given: {input: [[127, 1.4]], weights: [[1], [2]], bias: [1], scale: 2}
        expect: {result: [[259]]}

  DynamicRowwiseQuantizedFullyConnected:
    base: dynamic
    doc: The same, with a scale and an offset for each column of the result.
    inputs:
      scales: float32[n]
      offsets: int32[n]
    let:
      real_weights: cast(cast(weights, int32) - offsets, float32) * scales
    examples:
      - given: {input: [[127, 1.4]], weights: [[2], [3]], bias: [1], scales: [2], offsets: [1]}
        expect: {result: [[259]]}
