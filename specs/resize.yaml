functions:
  resized_axis: nodegen_standard.functions.ResizedAxis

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
      axis: resized_axis(size, new_size, scale, mode, coordinates, rounding, cubic_coefficient, exclude_outside)
      ratio: scale or new_size / max(size, 1)
      # Where the element `i` lies in the input. Each quotient is rounded to this `precision`.
      precision: float32 if axis.is_single else float64
      centre: float(cast((i + 0.5) / ratio, precision))
      shortfall: 1 - float(cast(new_size / float(cast(size * ratio, precision)), precision))
      shift: float(cast(size / 2 * shortfall, precision))
      rough: >-
        i * (size - 1) / max(new_size - 1, 1) if coordinates == "align_corners"
        else float(cast(i / ratio, precision)) if coordinates == "asymmetric"
        else (i if ratio == 1 else centre) if coordinates == "tf_half_pixel_for_nn"
        else i if coordinates == "pytorch_half_pixel" and new_size == 1
        else float(cast(shift + (i + 0.5) / ratio - 0.5, precision)) if coordinates == "half_pixel_symmetric"
        else centre - 0.5
      # Rounding errors must not decide on which side of a tie a place is.
      half: round(2.0 * rough) / 2
      slack: 1e-6 if axis.is_single and rounding not in ["floor", "ceil"] else 1e-14 * size
      place: where(abs(rough - half) <= slack, half, rough)
      nearest: >-
        ceil(place - 0.5) if rounding == "round_prefer_floor"
        else floor(place + 0.5) if rounding == "round_prefer_ceil"
        else floor(place) if rounding == "floor" else ceil(place)
      # The weight of the tap `q`, which reads the element `first + q`.
      first: floor(place) + 1 - taps // 2
      a: cubic_coefficient
      d: abs(first + q - place)
      cubic: where(d < 1, ((a + 2) * d - (a + 3)) * d * d + 1, where(d < 2, a * (d - 1) * (d - 2) ** 2, 0))
      curve: max(1 - d, 0) if mode == "linear" else cubic
      is_inside: 0 <= first + q < size
      drops_outside: exclude_outside and any(is_inside & (curve != 0) for q in range(taps))
      shares: "[where(drops_outside & ~is_inside, 0, curve) for q in range(taps)]"
      # Idle taps share the work of the heaviest one, as zero times an infinity would be NaN.
      heaviest: min([where(share == max(shares), q, taps) for q, share in enumerate(shares)])
      sharing: 1 + sum([int(share == 0) for share in shares])
      is_shared: shares[j] == 0 or j == heaviest
      pick: first + (heaviest if is_shared else j)
      weight: (max(shares) / sharing if is_shared else shares[j]) / sum(shares)
    results:
      picks: int64[new_size, taps]
      weights: float64[new_size, taps]
    require:
      - size > 0 or new_size == 0
      - 0 <= scale < inf
      - coordinates != "tf_crop_and_resize"
      - abs(cubic_coefficient) <= 2
    element:
      - picks[i, j] = min(max(nearest if mode == "nearest" else pick, 0), size - 1)
      - weights[i, j] = 1 if mode == "nearest" else weight
    kernel: nodegen_standard.kernels.resize.resize_taps
    examples:
      - given: {size: 2, new_size: 3, mode: linear, coordinates: align_corners}
        expect:
          picks: [[0, 0], [0, 1], [1, 1]]
          weights: [[0.5, 0.5], [0.5, 0.5], [0.5, 0.5]]
