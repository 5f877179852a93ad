nodes:
  Resize:
    doc: Resamples a tensor to `shape`. The members mean what they do in ONNX's Resize.
    method: interpolate
    types: {T: any}
    inputs:
      input: T[*given]
    members:
      shape: dims
      mode: &mode {type: enum, cases: [nearest, linear, cubic], default: nearest}
      coordinates: &coordinates
        type: enum
        cases:
          - half_pixel
          - half_pixel_symmetric
          - pytorch_half_pixel
          - align_corners
          - asymmetric
          - tf_half_pixel_for_nn
          - tf_crop_and_resize
        default: half_pixel
        doc: Where an element of the result lies in the input.
      rounding: &rounding
        type: enum
        cases: [round_prefer_floor, round_prefer_ceil, floor, ceil]
        default: round_prefer_floor
        doc: How the mode `nearest` rounds a place to an index.
      scales:
        type: floats
        default: []
        doc: One for each axis. An empty list means the ratios of the sizes.
      antialias: {type: bool, default: false}
      cubic_coefficient: {type: float, default: -0.75}
      exclude_outside: {type: bool, default: false}
      region:
        type: floats
        default: []
        doc: For `tf_crop_and_resize`, the start of each axis, then the end of each.
      fill: {type: float, default: 0, doc: The value where `region` reaches outside the input.}
    results:
      result: T[*shape]
    require:
      - len(shape) == len(given)
      - prod(given) > 0 or prod(shape) == 0
      - mode == "nearest" or is_float(T)
      - len(scales) in [0, len(shape)]
      - len(region) == (2 * len(shape) if coordinates == "tf_crop_and_resize" else 0)
      - abs(cubic_coefficient) <= 2
      - holds_number(T, fill)
    verify: nodegen_standard.kernels.resize.verify_resize
    lower: nodegen_standard.rewrites.resize.lower_resize
    examples:
      - given: {input: [1, 2], shape: [4]}
        expect: {result: [1, 1, 2, 2]}
      - given: {input: [0, 4], shape: [4], mode: linear}
        expect: {result: [0, 1, 3, 4]}

  ResizeTaps:
    doc: >-
      How a Resize turns an axis of `size` elements into `new_size`: for each new element, the
      indices of the old ones that go into it, and their weights. A Resize whose sizes vary is
      lowered to this. A `scale` of 0 stands for the ratio of the sizes.
    members:
      size: unsigned
      new_size: unsigned
      scale: {type: float, default: 0}
      mode: *mode
      coordinates: *coordinates
      rounding: *rounding
      cubic_coefficient: {type: float, default: -0.75}
      exclude_outside: {type: bool, default: false}
    let:
      taps: 1 if mode == "nearest" else 2 if mode == "linear" else 4
    results:
      picks: int64[new_size, taps]
      weights: float64[new_size, taps]
    require:
      - size > 0 or new_size == 0
      - 0 <= scale < inf
      - coordinates != "tf_crop_and_resize"
      - abs(cubic_coefficient) <= 2
    kernel: nodegen_standard.kernels.resize.resize_taps
    examples:
      - given: {size: 2, new_size: 3, mode: linear, coordinates: align_corners}
        expect:
          picks: [[0, 0], [0, 1], [1, 1]]
          weights: [[0.5, 0.5], [0.5, 0.5], [0.5, 0.5]]
