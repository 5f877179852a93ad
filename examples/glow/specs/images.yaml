bases:
  resize:
    members:
      scale: {type: floats, domain: [0.3, 2.5], doc: One for each axis.}
    results:
      result: T[*[floor(n * factor) for n, factor in zip(input.shape, scale)]]
    require:
      - len(scale) == input.ndim
      - all(0 < factor < inf for factor in scale)

nodes:
  ChannelShuffle:
    base: unary
    doc: Deals the channels along `axis`, which lie in `group` groups, out in turn.
    types: {T: any}
    members:
      group: unsigned
      axis: {type: unsigned, default: 1, domain: [0, len(shape) - 1]}
    let:
      channel: i[axis] % group * (shape[axis] // group) + i[axis] // group
    require: ["axis < len(shape) and group > 0 and shape[axis] % group == 0"]
    exact: true
    element: result[*i] = input[*i[:axis], channel, *i[axis + 1:]]
    examples:
      - given: {input: [[0, 1, 2, 3, 4, 5]], group: 2}
        expect: {result: [[0, 3, 1, 4, 2, 5]]}

  ResizeNearest:
    base: resize
    doc: Resizes each axis by taking the element at `floor(index / scale)`.
    types: {T: any}
    inputs:
      input: T[*shape]
    exact: true
    element: >-
      result[*i] = input[*(min(floor(j / factor), n - 1) for j, factor, n in zip(i, scale, shape))]
    examples:
      - given: {input: [1, 2], scale: [2.5]}
        expect: {result: [1, 1, 1, 2, 2]}

  ResizeBilinear:
    base: resize
    doc: Resizes NHWC images by blending the four elements around `index / scale`.
    types: {T: float}
    inputs:
      input: T[_, h, w, _]
    let:
      top: min(floor(y / scale[1]), h - 1)
      left: min(floor(x / scale[2]), w - 1)
      bottom: min(top + 1, h - 1)
      right: min(left + 1, w - 1)
      down: y / scale[1] - top
      across: x / scale[2] - left
      upper: input[b, top, left, c] * (1 - across) + input[b, top, right, c] * across
      lower: input[b, bottom, left, c] * (1 - across) + input[b, bottom, right, c] * across
    require: ["scale[0] == 1 and scale[3] == 1"]
    element: result[b, y, x, c] = upper * (1 - down) + lower * down
    examples:
      - given: {input: [[[[0], [4]]]], scale: [1, 1, 2, 1]}
        expect: {result: [[[[0], [2], [4], [4]]]]}
