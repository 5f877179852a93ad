# Stand-ins for the instructions that slide a window, of any type and layout. One loop over `t`
# goes through a window of any rank. Each list member has all its entries.

instr_bases:
  c_spatial:
    base: c_stand_in
    members:
      first: {type: unsigned, doc: The first spatial axis. It is 1 if the channels are last.}
    let:
      rank: src.ndim - 2
      sizes: src.shape[first:][:rank]
      position: i[first:][:rank]
      channels: -1 if first == 1 else 1
      channel: i[channels]
      place: "[i[0], *[source][:first - 1], *spots, *[source][first - 1:]]"
  c_window:
    base: c_spatial
    members: {kernels: unsigneds, strides: unsigneds, pads: unsigneds, dilations: unsigneds}
    let:
      taps: "[t // prod(kernels[axis + 1:]) % kernels[axis] for axis in range(rank)]"
      spots: >-
        [p * stride + tap * gap - low
         for p, stride, tap, gap, low in zip(position, strides, taps, dilations, pads[:rank])]
      is_inside: all([logical_and(spot >= 0, spot < n) for spot, n in zip(spots, sizes)])
  c_convolving:
    base: c_window
    members: {group: unsigned}
    let:
      depth: filter.shape[channels]
      source: c if group == 1 else channel // (filter.shape[0] // group) * depth + c
      weight: filter[channel, *taps, c] if first == 1 else filter[channel, c, *taps]

instrs:
  CAnyConvolution:
    base: c_convolving
    doc: Convolution, for the C backend.
    operands: {dest: out, src: in, filter: in, bias: {kind: in, optional: true}}
    members:
      activation: {type: enum, cases: [none, relu, clip, tanh, sigmoid, leaky_relu]}
      arguments: floats
    let:
      # A pad is a zero, and not left out: an infinite weight makes NaN of it.
      total: >-
        sum((src[*place] if is_inside else 0) * weight for t in range(prod(kernels)) for c in range(depth))
      x: cast(total + (0 if bias is None else bias[channel]), dest.dtype)
      activated: >-
        relu(x) if activation == "relu" else tanh(x) if activation == "tanh"
        else sigmoid(x) if activation == "sigmoid" else clip(x, arguments[0], arguments[1]) if activation == "clip"
        else leaky_relu(x, arguments[0]) if activation == "leaky_relu" else x
    # Under an `if` alone, `x` would be written out at each use in the generated code.
    element: dest[*i] = [x, activated][int(activation != "none")]

  CIntegerConvolution:
    base: c_convolving
    doc: ConvolutionInteger, for the C backend.
    operands: {dest: out, src: in, filter: in, input_zero: in, filter_zero: in}
    let:
      term: (cast(src[*place], int32) - input_zero[()]) * (cast(weight, int32) - filter_zero[channel])
    element: dest[*i] = sum(term for t in range(prod(kernels)) if is_inside for c in range(depth))

  CMaxPool:
    base: c_window
    doc: MaxPool without `argmax`, for the C backend.
    operands: {dest: out, src: in}
    let:
      source: channel
    element: &largest dest[*i] = max(src[*place] for t in range(prod(kernels)) if is_inside)

  CArgMaxPool:
    base: c_window
    doc: MaxPool with `argmax`, for the C backend.
    operands: {dest: out, argmax: out, src: in}
    let:
      source: channel
      flat: sum([p * prod(src.shape[axis + 1:]) for axis, p in enumerate(place)])
      is_best: is_inside and (src[*place] == dest[*i] or isnan(src[*place]))
      found: min(flat if is_best else src.size for t in range(prod(kernels)))
    element:
      - *largest
      - argmax[*i] = where(found < src.size, found, -1)

  CAvgPool:
    base: c_window
    doc: AvgPool, for the C backend.
    operands: {dest: out, src: in}
    members: {count_include_pads: bool}
    let:
      source: channel
      is_padded: all([spot < n + high for spot, n, high in zip(spots, sizes, pads[rank:])])
      count: sum(int(is_padded if count_include_pads else is_inside) for t in range(prod(kernels)))
      total: sum(float(src[*place]) for t in range(prod(kernels)) if is_inside)
    element: dest[*i] = total / max(count, 1)

  CAdaptiveAvgPool:
    base: c_spatial
    doc: AdaptiveAvgPool, for the C backend.
    operands: {dest: out, src: in}
    let:
      source: channel
      cells: dest.shape[first:first + rank]
      starts: "[p * n // m for p, n, m in zip(position, sizes, cells)]"
      lengths: "[(p * n + n + m - 1) // m - p * n // m for p, n, m in zip(position, sizes, cells)]"
      spots: "[start + t // prod(lengths[axis + 1:]) % lengths[axis] for axis, start in enumerate(starts)]"
    element: dest[*i] = sum(float(src[*place]) for t in range(prod(lengths))) / prod(lengths)

  CCol2Im:
    base: c_stand_in
    doc: >-
      Col2Im, for the C backend, of a `src` that is [batch, channels, *kernels, *positions]. Each
      element looks back over the windows that may reach it.
    operands: {dest: out, src: in}
    members: {strides: unsigneds, pads: unsigneds, dilations: unsigneds}
    let:
      rank: dest.ndim - 2
      kernels: src.shape[2:2 + rank]
      reach: >-
        [n if stride == 1 else (n - 1) * gap // stride + 1 for n, stride, gap in zip(kernels, strides, dilations)]
      backs: >-
        [t // prod(reach[axis + 1:]) % reach[axis] * (dilations[axis] if strides[axis] == 1 else 1)
         for axis in range(rank)]
      windows: "[(p + low) // stride - back for p, low, stride, back in zip(i, pads[:rank], strides, backs)]"
      offsets: "[(p + low) % stride + back * stride for p, low, stride, back in zip(i, pads[:rank], strides, backs)]"
      taps: "[offset // gap for offset, gap in zip(offsets, dilations)]"
      is_tap: all([logical_and(offset % gap == 0, offset // gap < n) for offset, gap, n in zip(offsets, dilations, kernels)])
      is_window: all([logical_and(each >= 0, each < n) for each, n in zip(windows, src.shape[2 + rank:])])
    element: >-
      dest[b, c, *i] = sum(src[b, c, *taps, *windows] for t in range(prod(reach)) if logical_and(is_tap, is_window))
