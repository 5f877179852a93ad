nodes:
  Resize:
    doc: Resamples a tensor to `shape`. The members mean what they do in ONNX's Resize.
    method: interpolate
    types: {T: any}
    inputs:
      input: T[*given]
    members:
      shape: dims
      mode: {type: enum, cases: [nearest, linear, cubic], default: nearest}
      coordinates:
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
      rounding:
        type: enum
        cases: [round_prefer_floor, round_prefer_ceil, floor, ceil]
        default: round_prefer_floor
        doc: Which element is the nearest.
      scales: {type: floats, default: [], doc: "One per axis, if not the ratio of the sizes."}
      antialias: {type: bool, default: false}
      cubic_coefficient: {type: float, default: -0.75}
      exclude_outside: {type: bool, default: false}
      region: {type: floats, default: [], doc: "To crop: each axis's start, then each one's end."}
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
    verify: nodegen_runtime.rewrites.resize.verify_resize
    lower: nodegen_runtime.rewrites.resize.lower_resize
    examples:
      - given: {input: [1, 2], shape: [4]}
        expect: {result: [1, 1, 2, 2]}
      - given: {input: [0, 4], shape: [4], mode: linear}
        expect: {result: [0, 1, 3, 4]}
