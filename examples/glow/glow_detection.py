"""The kernels of specs/detection.yaml."""

import numpy as np


def _corners(centres: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    return np.concatenate([centres - sizes / 2, centres + sizes / 2], axis=-1)


def _kept(
    corners: np.ndarray, scores: np.ndarray, is_candidate: np.ndarray, most: int, overlap: float
) -> list[int]:
    """The best boxes, without those that overlap a better one. Any two corners make a box."""
    lows = np.minimum(corners[:, :2], corners[:, 2:])
    highs = np.maximum(corners[:, :2], corners[:, 2:])
    areas = (highs - lows).prod(axis=1)
    order = np.argsort(-scores, kind="stable")
    order = order[is_candidate[order]]
    kept: list[int] = []
    while order.size and len(kept) < most:
        best, order = order[0], order[1:]
        kept.append(int(best))
        sides = np.minimum(highs[order], highs[best]) - np.maximum(lows[order], lows[best])
        shared = np.maximum(sides, 0).prod(axis=1)
        order = order[~(shared > overlap * (areas[order] + areas[best] - shared))]
    return kept


def non_max_suppression(
    indices: np.ndarray,
    count: np.ndarray,
    boxes: np.ndarray,
    scores: np.ndarray,
    *,
    max_per_class: int,
    iou_threshold: float,
    score_threshold: float,
    center_point_box: bool,
) -> None:
    boxes, scores = boxes.astype(np.float64), scores.astype(np.float64)
    corners = _corners(boxes[..., :2], boxes[..., 2:]) if center_point_box else boxes
    rows = []
    for image, label in np.ndindex(scores.shape[:2]):
        own = scores[image, label]
        kept = _kept(corners[image], own, own > score_threshold, max_per_class, iou_threshold)
        rows += [(image, label, box) for box in kept]
    indices[...] = -1
    indices[: len(rows)] = np.reshape(rows, (-1, 3))
    count[...] = len(rows)


def detection_post_process(
    boxes: np.ndarray,
    classes: np.ndarray,
    kept_scores: np.ndarray,
    counts: np.ndarray,
    encodings: np.ndarray,
    scores: np.ndarray,
    anchors: np.ndarray,
    *,
    num_classes: int,
    max_detections: int,
    max_per_class: int,
    iou_threshold: float,
    score_threshold: float,
    scales: tuple[float, ...],
    regular_nms: bool,
) -> None:
    moves = encodings / np.array(scales)
    centres = anchors[:, :2] + moves[..., :2] * anchors[:, 2:]
    corners = _corners(centres, np.exp(moves[..., 2:]) * anchors[:, 2:])
    boxes[...] = classes[...] = kept_scores[...] = 0
    for image, table in enumerate(scores[..., -num_classes:]):
        # Each round of suppression gives every box one class.
        rounds = [np.full(len(table), label) for label in range(num_classes)]
        most = max_per_class if regular_nms else max_detections
        found = []
        for labels in rounds if regular_nms else [table.argmax(axis=1)]:
            own = table[np.arange(len(table)), labels]
            kept = _kept(corners[image], own, own >= score_threshold, most, iou_threshold)
            found += [(own[box], labels[box], box) for box in kept]
        found = sorted(found, key=lambda each: -each[0])[:max_detections]
        counts[image] = len(found)
        for row, (score, label, box) in enumerate(found):
            kept_scores[image, row], classes[image, row] = score, label
            boxes[image, row] = corners[image, box]
