nodes:
  GridSample:
    doc: >-
      Samples NCHW images at the points of a grid. A point has a coordinate from -1 to 1 for each
      spatial axis, the last axis first.
    types: {T: float}
    inputs:
      input: T[n, c, *sizes]
      grid: {type: "T[n, *points, rank]", domain: [-1.2, 1.2]}
    members:
      mode: {type: enum, cases: [linear, nearest, cubic], default: linear}
      padding_mode: {type: enum, cases: [zeros, border, reflection], default: zeros}
      align_corners:
        type: bool
        default: false
        doc: If true, -1 and 1 are the centres of the outer elements, and not their edges.
    results:
      result: T[n, c, *points]
    require:
      - rank == len(sizes)
      - rank > 0
      - prod(sizes) > 0
    let:
      # Along one `axis` of `size` pixels, the point lies a `fraction` past the pixel `base`.
      shifted: grid[sample, *i, rank - 1 - axis] + 1
      mirrored: min(abs(shifted) % 4, 4 - abs(shifted) % 4)
      scaled: (mirrored if padding_mode == "reflection" else shifted) * ((size - align_corners) / 2)
      x: clip(scaled - (0 if align_corners else 0.5), -3, size + 2)
      base: round(x) if mode == "nearest" else floor(x)
      fraction: x - base
      # The tap `q` of that axis reads the pixel `source`.
      taps: 1 if mode == "nearest" else 2 if mode == "linear" else 4
      offset: q - 1 if mode == "cubic" else q
      tap: int(where(isnan(base), -3, base)) + offset
      period: max(2 * (size - align_corners), 1)
      source: >-
        min(tap % period, period - (not align_corners) - tap % period) if padding_mode == "reflection"
        else min(max(tap, 0), size - 1)
      d: abs(fraction - offset)
      cubic: where(0 <= offset <= 1, (1.25 * d - 2.25) * d * d + 1, -0.75 * (d - 1) * (d - 2) ** 2)
      sources: "[source for axis, size, q in zip(range(rank), sizes, k)]"
      weights: '[cubic if mode == "cubic" else 1 - d for axis, size, q in zip(range(rank), sizes, k)]'
      are_inside: "[0 <= tap < size for axis, size, q in zip(range(rank), sizes, k)]"
      pixel: input[sample, channel, *sources] if padding_mode != "zeros" or all(are_inside) else 0
    element: >-
      result[sample, channel, *i] =
      sum(pixel * (1 if mode == "nearest" else prod(weights)) for k in ndindex([taps] * rank))
    irgen: lower
    lower: nodegen_standard.rewrites.sampling.lower_grid_sample
    examples:
      - given: {input: [[[10, 20]]], grid: [[[-0.5], [0], [1]]]}
        expect: {result: [[[10, 15, 10]]]}

  ROIAlign:
    doc: >-
      Pools boxes of NCHW images to `height` by `width` cells, from bilinear samples. A box is [x1,
      y1, x2, y2], and lies in the image that `batch_indices` gives. As in ONNX, the mode `max`
      takes the largest of the weighted pixels that go into any sample of a cell.
    method: roi_align
    types: {T: float, I: [int32, int64]}
    inputs:
      input: T[n, c, h, w]
      boxes: T[r, 4]
      batch_indices: I[r]
    members: &cells
      height: unsigned
      width: unsigned
      mode: {type: enum, cases: [avg, max], default: avg}
      sampling_ratio:
        type: unsigned
        default: 0
        doc: The number of samples along each side of a cell. 0 means about one for each pixel.
      spatial_scale: {type: float, default: 1, doc: Multiplies the coordinates of the boxes.}
      aligned:
        type: bool
        default: true
        doc: If true, the centre of pixel `i` is at `i + 0.5`, and not at `i`.
    results:
      result: T[r, c, height, width]
    require:
      - min(h, w, height, width) > 0
    let:
      top: boxes[box, 1] * spatial_scale
      left: boxes[box, 0] * spatial_scale
      least: -inf if aligned else 1
      y_step: max(boxes[box, 3] * spatial_scale - top, least) / height
      x_step: max(boxes[box, 2] * spatial_scale - left, least) / width
      is_small: >-
        max(abs(y_step), abs(x_step)) < inf
        and (sampling_ratio > 0 or max(y_step * height, x_step * width) < 2 ** 20)
      # A box that is too large fails as a bad index does, and the NumPy kernel then says why.
      image: where(is_small, batch_indices[box], -1)
      rows: sampling_ratio if sampling_ratio > 0 else int(where(is_small, max(ceil(y_step), 0), 0))
      columns: sampling_ratio if sampling_ratio > 0 else int(where(is_small, max(ceil(x_step), 0), 0))
      # Each sample has two neighbours along each axis.
      y_place: float(top - 0.5 * aligned) + float(y_step) * (y + (down // 2 + 0.5) / rows)
      x_place: float(left - 0.5 * aligned) + float(x_step) * (x + (across // 2 + 0.5) / columns)
      y_near: min(max(y_place, 0), h - 1)
      x_near: min(max(x_place, 0), w - 1)
      y_share: where(-1 <= y_place <= h, abs(1 - down % 2 - (y_near - int(y_near))), 0)
      x_share: where(-1 <= x_place <= w, abs(1 - across % 2 - (x_near - int(x_near))), 0)
      row: min(max(int(y_near) + down % 2, 0), h - 1)
      column: min(max(int(x_near) + across % 2, 0), w - 1)
      term: input[image, channel, row, column] * y_share * x_share
      total: sum(term for down in range(2 * rows) for across in range(2 * columns))
      largest: max(term for down in range(2 * rows) for across in range(2 * columns))
      pooled: "[total / (rows * columns), largest][int(mode == 'max')]"
      is_empty: logical_or(not is_small, rows * columns == 0)
      # A box with no samples gives this, and its index is still checked.
      nothing: 0 if 0 <= image < n else input[image, channel, 0, 0]
    element: result[box, channel, y, x] = where(is_empty, nothing, pooled)
    gradient: instr
    examples:
      - given: {input: [[[[1, 2], [3, 4]]]], boxes: [[0, 0, 2, 2]], batch_indices: [0], height: 1, width: 2}
        expect: {result: [[[[2, 3]]]]}

instrs:
  ROIAlign:
    doc: Pools each box.
    method: roi_align
    operands: {dest: out, src: in, boxes: in, batch_indices: in}
    members: *cells
    verify:
      - same_element_type: [dest, src, boxes]
    auto_irgen: ROIAlign
    kernel: nodegen_standard.kernels.sampling.roi_align
    gradient:
      original: [src, boxes, batch_indices]
      grads: [dest, src]
      kernel: nodegen_standard.kernels.sampling.roi_align_grad
