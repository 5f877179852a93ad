nodes:
  BBoxTransform:
    doc: >-
      Moves and scales each box by the `deltas` of each class, and keeps it inside its image. A box
      is x1, y1, x2, y2, perhaps after the number of its image. An image has a height, a width and
      a scale. It also counts the boxes of each image.
    method: bbox_transform
    types: {T: float}
    inputs:
      rois: {type: "T[n, columns]", domain: [0, 0.9]}
      deltas: {type: "T[n, 4 * classes]", domain: [-0.5, 0.5]}
      images: {type: "T[count, 3]", domain: [1, 2]}
    members:
      weights: {type: floats, default: [1, 1, 1, 1], domain: [0.5, 10]}
      apply_scale: {type: bool, default: false}
      legacy_plus_one: {type: bool, default: false}
    let:
      image: int(rois[r, 0]) if columns == 5 else 0
      scale: images[image, 2]
      # 0 for x and 1 for y.
      axis: j % 2
      low: rois[r, columns - 4 + axis] / scale
      size: rois[r, columns - 2 + axis] / scale - low + legacy_plus_one
      shift: deltas[r, j - j % 4 + axis] / weights[axis]
      growth: min(deltas[r, j - j % 4 + 2 + axis] / weights[2 + axis], log(1000 / 16))
      centre: low + size * (0.5 + shift)
      reach: size * exp(growth) / 2
      edge: centre - reach if j % 4 < 2 else centre + reach - legacy_plus_one
      limit: floor(images[image, 1 - axis] / scale + 0.5) - legacy_plus_one
    results:
      boxes: T[n, 4 * classes]
      counts: int32[count]
    require:
      - columns in [4, 5] and count > 0
      - len(weights) == 4 and all(weight > 0 for weight in weights)
    element:
      - boxes[r, j] = max(min(edge, limit), 0) * (scale if apply_scale else 1)
      - counts[i] = sum(image == i for r in range(n))
    examples:
      - given: {rois: [[2, 2, 6, 4]], deltas: [[0.5, 0, 0, 0]], images: [[9, 7, 1]]}
        expect: {boxes: [[4, 2, 7, 4]], counts: [1]}

  # Which box is kept depends on those that were kept before it, and no formula can say that.
  NonMaxSuppression:
    doc: >-
      For each image and class, keeps the best boxes that overlap no better one that was kept. Each
      row of `indices` has an image, a class and a box, and the rows that are left over hold -1.
    types: {T: float}
    inputs:
      boxes: T[images, n, 4]
      scores: T[images, classes, n]
    members:
      max_per_class: unsigned
      iou_threshold: {type: float, default: 0.5}
      score_threshold: {type: float, default: 0}
      center_point_box: {type: bool, default: false, doc: "Boxes are a centre and a size."}
    results:
      indices: int64[images * classes * max_per_class, 3]
      count: int64[]
    kernel: glow_detection.non_max_suppression
    examples:
      - given:
          boxes: [[[0, 0, 2, 2], [0, 0, 2, 3], [5, 5, 6, 6]]]
          scores: [[[0.8, 0.9, 0.1]]]
          max_per_class: 3
        expect: {indices: [[0, 0, 1], [0, 0, 2], [-1, -1, -1]], count: 2}

  TFLiteDetectionPostProcess:
    doc: >-
      Decodes the boxes of an SSD from their anchors, and keeps the best. With `regular_nms` each
      class is suppressed by itself, and else a box has only its best class. Scores may start with
      a background class. The rows that are left over hold zeros.
    method: tflite_detection_post_process
    inputs:
      encodings: {type: "float32[images, n, 4]", domain: [-1, 1]}
      scores: {type: "float32[images, n, columns]", domain: [0, 1]}
      anchors: {type: "float32[n, 4]", domain: [0.1, 1], doc: "y, x, height and width."}
    members:
      num_classes: {type: unsigned, domain: [columns - 1, columns]}
      max_detections: unsigned
      max_per_class: {type: unsigned, default: 100}
      iou_threshold: {type: float, default: 0.6}
      score_threshold: {type: float, default: 0}
      scales: {type: floats, default: [10, 10, 5, 5], domain: [1, 10], doc: Of the encodings.}
      regular_nms: {type: bool, default: false}
    results:
      boxes: float32[images, max_detections, 4]
      classes: int32[images, max_detections]
      kept_scores: float32[images, max_detections]
      counts: int32[images]
    require:
      - num_classes > 0 and columns - num_classes in [0, 1]
      - len(scales) == 4 and all(scale > 0 for scale in scales)
    kernel: glow_detection.detection_post_process
    examples:
      - given:
          encodings: [[[0, 0, 0, 0]]]
          scores: [[[0.9, 0.25, 0.5]]]
          anchors: [[2, 3, 2, 4]]
          num_classes: 2
          max_detections: 1
        expect: {boxes: [[[1, 1, 3, 5]]], classes: [[1]], kept_scores: [[0.5]], counts: [1]}
