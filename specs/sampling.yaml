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
