"""Non-maximum suppression. The plugins' answers come from the greedy algorithm, written out."""

import numpy as np
from case_writer import Fixed


def random_boxes(w, *shape):
    corner = w.floats(*shape, 2, low=0, high=0.9)
    return np.concatenate([corner, corner + w.floats(*shape, 2, low=0.05, high=0.4)], -1)


def overlap(a, b, pixel):
    sides = np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])
    shared = np.prod(sides + pixel) if (sides >= 0).all() else 0
    return shared / (np.prod(a[2:] - a[:2] + pixel) + np.prod(b[2:] - b[:2] + pixel) - shared)


def greedy(candidates, threshold, across_classes=False, pixel=0):
    """Candidates are (score, class, box)."""
    kept = []
    for score, label, box in sorted(candidates, key=lambda c: -c[0]):
        rivals = [other for _, kind, other in kept if across_classes or kind == label]
        if all(overlap(box, other, pixel) <= threshold for other in rivals):
            kept.append((score, label, box))
    return kept


def plugin_outputs(images, count, no_class):
    boxes, scores = np.zeros((len(images), count, 4), "f"), np.zeros((len(images), count), "f")
    classes = np.full(scores.shape, no_class)
    for image, kept in enumerate(images):
        for i, found in enumerate(kept[:count]):
            scores[image, i], classes[image, i], boxes[image, i] = found
    return [
        np.array([[min(len(kept), count)] for kept in images], np.int32),
        boxes,
        scores,
        classes,
    ]


def standard(w):
    count = w.pick(1, 30, 400)
    w.op(
        "NonMaxSuppression",
        random_boxes(w, 2, count),
        w.floats(2, 3, count),
        Fixed([w.pick(0, 5, 2**63 - 1, 1000)]),
        Fixed([w.pick(0.1, 0.5)], np.float32),
        w.pick(None, np.array([0.3], "f"), np.array([2], "f")),
        center_point_box=w.pick(0, 1),
    )


def efficient(w):
    boxes, scores = random_boxes(w, 2, 60), w.floats(2, 60, 3, low=0)
    lowest, count = w.pick(0.3, 0.97, 2.0), w.pick(10, 200)
    background, across_classes, centered = w.pick(-1, 1), w.pick(0, 1), w.pick(0, 1)
    images = [
        greedy(
            [
                (s, c, boxes[i, b])
                for (b, c), s in np.ndenumerate(scores[i])
                if s >= lowest and c != background
            ],
            0.4,
            across_classes,
        )
        for i in range(2)
    ]
    if centered:
        low, high = boxes[..., :2], boxes[..., 2:]
        boxes = np.concatenate([(low + high) / 2, high - low], -1)
    w.op(
        "TRT.EfficientNMS_TRT",
        boxes,
        scores,
        outputs=4,
        expected=plugin_outputs(images, count, np.int32(0)),
        score_threshold=lowest,
        iou_threshold=0.4,
        max_output_boxes=count,
        background_class=background,
        class_agnostic=across_classes,
        box_coding=centered,
        score_activation=0,
        plugin_version="1",
    )


def batched(w):
    is_shared, is_normalized, count = w.pick(0, 1), w.pick(0, 1), w.pick(10, 100)
    boxes = random_boxes(w, 2, 50, 1 if is_shared else 3) * (1 if is_normalized else 20)
    scores = w.floats(2, 50, 3, low=0)
    images = []
    for i in range(2):
        candidates = [
            (scores[i, b, c], c, boxes[i, b, 0 if is_shared else c])
            for c in (1, 2)
            for b in np.argsort(-scores[i, :, c])[:20]
            if scores[i, b, c] > 0.55
        ]
        images.append(greedy(candidates, 0.3, pixel=1 - is_normalized))
    expected = plugin_outputs(images, count, np.float32(-1))
    if is_normalized:
        expected[1] = expected[1].clip(0, 1)
    w.op(
        w.pick("BatchedNMS_TRT", "trt.plugins.BatchedNMSDynamic_TRT"),
        boxes,
        scores,
        outputs=4,
        expected=expected,
        shareLocation=is_shared,
        backgroundLabelId=0,
        numClasses=3,
        topK=20,
        keepTopK=count,
        scoreThreshold=0.55,
        iouThreshold=0.3,
        isNormalized=is_normalized,
        clipBoxes=is_normalized,
    )


FAMILIES = (standard, efficient, batched)
