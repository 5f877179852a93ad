# The instructions that interpolate. They round where the NumPy kernels do.
kernels:
  # As a formula, it is past the generator's limit.
  ResizeTaps: {c: nodegen_toolkit.c_backend.planners.resizing.taps}

instrs:
  CROIAlign:
    base: c_stand_in
    doc: ROIAlign, for the C backend.
    operands: {dest: out, src: in, boxes: in, batch_indices: in}
    members: {mode: string, sampling_ratio: unsigned, spatial_scale: float, aligned: bool}
    let:
      top: boxes[r, 1] * spatial_scale
      left: boxes[r, 0] * spatial_scale
      least: -inf if aligned else 1
      y_step: max(boxes[r, 3] * spatial_scale - top, least) / dest.shape[2]
      x_step: max(boxes[r, 2] * spatial_scale - left, least) / dest.shape[3]
      is_small: >-
        max(abs(y_step), abs(x_step)) < inf
        and (sampling_ratio > 0 or max(y_step * dest.shape[2], x_step * dest.shape[3]) < 2 ** 20)
      # A box that is too large fails as a bad index does, and the NumPy kernel then says why.
      image: where(is_small, batch_indices[r], -1)
      rows: sampling_ratio if sampling_ratio > 0 else int(where(is_small, max(ceil(y_step), 0), 0))
      columns: sampling_ratio if sampling_ratio > 0 else int(where(is_small, max(ceil(x_step), 0), 0))
      # Each sample has two neighbours along each axis.
      y_place: float(top - 0.5 * aligned) + float(y_step) * (y + (down // 2 + 0.5) / rows)
      x_place: float(left - 0.5 * aligned) + float(x_step) * (x + (across // 2 + 0.5) / columns)
      height: src.shape[2]
      width: src.shape[3]
      y_near: min(max(y_place, 0), height - 1)
      x_near: min(max(x_place, 0), width - 1)
      y_share: where(-1 <= y_place <= height, abs(1 - down % 2 - (y_near - int(y_near))), 0)
      x_share: where(-1 <= x_place <= width, abs(1 - across % 2 - (x_near - int(x_near))), 0)
      row: min(max(int(y_near) + down % 2, 0), height - 1)
      column: min(max(int(x_near) + across % 2, 0), width - 1)
      term: src[image, c, row, column] * y_share * x_share
      total: sum(term for down in range(2 * rows) for across in range(2 * columns))
      largest: max(term for down in range(2 * rows) for across in range(2 * columns))
      found: "[total / (rows * columns), largest][int(mode == 'max')]"
      is_empty: logical_or(not is_small, rows * columns == 0)
      # A box with no samples gives this, and its index is still checked.
      nothing: where(isnan(src[image, c, 0, 0]), 0, 0)
    element: dest[r, c, y, x] = where(is_empty, nothing, found)
