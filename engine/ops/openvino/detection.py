"""DetectionOutput: from an SSD's offsets and confidences to a list of detections."""

from collections.abc import Sequence

import numpy as np

from engine.dims import product
from engine.ops.choices import check_choice
from engine.ops.claims import CHECK, require_multiple, require_rank
from engine.ops.namespace import Array, HostArray, Namespace
from engine.ops.openvino import OPENVINO
from engine.ops.precision import widen
from engine.ops.regions import best_first, suppress
from engine.ops.shapes import static
from engine.ops.table import op


@op("DetectionOutput", domain=OPENVINO, on_host=True)
def detection_output(
    xp: Namespace,
    offsets: HostArray,
    confidences: HostArray,
    priors: HostArray,
    objectness: HostArray | None = None,
    refinements: HostArray | None = None,
    *,
    nms_threshold: float,
    background_label_id: int = 0,
    clip_after_nms: int = 0,
    clip_before_nms: int = 0,
    code_type: str = "CORNER",
    confidence_threshold: float = 0.0,
    decrease_label_id: int = 0,
    input_height: int = 1,
    input_width: int = 1,
    keep_top_k: int | Sequence[int] = 1,
    normalized: int = 1,
    num_classes: int | None = None,
    objectness_score: float = 0.0,
    share_location: int = 1,
    top_k: int = -1,
    variance_encoded_in_target: int = 0,
) -> Array:
    """Rows of image, label, confidence and four corners. One with image -1 ends the list.

    The number of classes is read from the shapes, whatever `num_classes` says.
    """
    coding = code_type.removeprefix("caffe.PriorBoxParameter.")
    check_choice("code_type", coding, ("CORNER", "CENTER_SIZE"))
    require_rank(priors, "the priors", 3, 3)
    images, most = len(offsets), int(np.ravel(keep_top_k)[0])
    prior_size = 4 if normalized else 5
    count = static(require_multiple(CHECK, priors.shape[2], prior_size, "the priors' length"))
    classes = static(
        require_multiple(CHECK, product(confidences.shape[1:]), count, "the confidences")
    )
    scores = widen(confidences).reshape(images, count, classes)

    # Boxes are [image, prior, class or 1, corner].
    boxes = widen(priors[:, 0]).reshape(len(priors), count, 1, -1)[..., -4:]
    if not normalized:
        boxes = boxes / np.array([input_width, input_height] * 2, boxes.dtype)
    spread = 1 if variance_encoded_in_target else priors[:, 1, : 4 * count].reshape(-1, count, 1, 4)
    for moves in filter(lambda given: given is not None, (refinements, offsets)):
        shifts = widen(moves).reshape(images, count, 1 if share_location else classes, 4) * spread
        boxes = boxes + shifts if coding == "CORNER" else _move_centers(boxes, shifts)
        boxes = boxes.clip(0, 1) if clip_before_nms else boxes
    boxes = np.broadcast_to(boxes, (images, count, classes, 4))
    is_background = np.arange(classes) == background_label_id
    if objectness is not None:
        is_empty = objectness.reshape(images, count, 2)[..., 1:] < objectness_score
        scores = np.where(is_empty, is_background, scores)

    capacity = most if most > 0 else classes * (top_k if top_k > 0 else count)
    rows, filled = np.zeros((images * capacity, 7), offsets.dtype), 0
    for image in range(images):
        rank = _rank_priors if decrease_label_id else _rank_classes
        candidates = rank(scores[image], confidence_threshold, top_k if top_k >= 0 else count)
        kept = [
            suppress(boxes[image, :, label], ranked, nms_threshold, len(ranked))
            if not is_background[label]
            else ranked[:0]
            for label, ranked in enumerate(candidates)
        ]
        prior, label = np.concatenate(kept), np.arange(classes).repeat([*map(len, kept)])
        best = np.sort(np.argsort(-scores[image, prior, label], kind="stable")[:capacity])
        found = np.full(len(best), image), prior[best], label[best]
        corners = boxes[found].clip(0, 1) if clip_after_nms else boxes[found]
        columns = [found[0], found[2] - bool(decrease_label_id), scores[found], corners]
        rows[filled : filled + len(best)] = np.column_stack(columns)
        filled += len(best)
    rows[filled : filled + 1, 0] = -1
    return rows[None, None]


def _move_centers(boxes: HostArray, shifts: HostArray) -> HostArray:
    low, high = boxes[..., :2], boxes[..., 2:]
    center = (low + high) / 2 + shifts[..., :2] * (high - low)
    half = np.exp(shifts[..., 2:]) * (high - low) / 2
    return np.concatenate([center - half, center + half], axis=-1)


def _rank_classes(scores: HostArray, threshold: float, most: int) -> list[HostArray]:
    """Caffe's candidates: each class's best priors."""
    return [best_first(column, column > threshold)[:most] for column in scores.T]


def _rank_priors(scores: HostArray, threshold: float, most: int) -> list[HostArray]:
    """MXNet's candidates: the best priors, each for its best class but the first."""
    labels, best = scores[:, 1:].argmax(axis=1) + 1, scores[:, 1:].max(axis=1)
    ranked = best_first(best, best >= threshold)[:most]
    return [ranked[labels[ranked] == label] for label in range(scores.shape[1])]
