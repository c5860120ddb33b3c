"""J and P of co-segmentation; MAE, maximum F and S-measure (Fan et al.) of co-saliency; Boundary IoU; PQ.

The first five depend only on how often each grey level meets each true label. So the pixels are counted once,
and the rest is arithmetic on 512 numbers, whatever the image's size.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Bool, Float, UInt8

from cbnc_jax.io.masks import Labels
from cbnc_jax.io.pixels import Mask

Counts = Float[np.ndarray, "2 256"]  # Of the background's pixels and of the object's, by predicted level.
Values = Float[np.ndarray, "256"]  # What each level stands for, from 0 to 1.

_BETA_SQUARED = 0.3
_LABELS = np.array([[0.0], [1.0]])


class ImageScores(NamedTuple):
    jaccard: float
    accuracy: float
    mae: float
    f_curve: Float[np.ndarray, "256"]
    s_measure: float
    boundary_iou: float


class Scores(NamedTuple):
    """J, P and Boundary IoU are percentages; the rest run from 0 to 1."""

    images: int
    J: float
    P: float
    MAE: float
    max_F: float
    S: float
    boundary_IoU: float

    def cells(self) -> list[str]:
        return [
            str(self.images),
            f"{self.J:.1f}",
            f"{self.P:.1f}",
            *(f"{value:.3f}" for value in self[3:6]),
            f"{self.boundary_IoU:.1f}",
        ]


def score_image(predicted: UInt8[np.ndarray, "H W"], truth: Mask, void: Mask | None = None) -> ImageScores:
    """J, P and Boundary IoU cut the prediction at half grey. The others first stretch it, as is customary."""
    labels = truth.view(np.uint8) if void is None or void.all() else truth + np.uint8(2) * void  # No bin takes a 2.
    quadrants = [_count(predicted[part], labels[part]) for part in _quadrants(truth) if truth[part].size]
    quadrants = [counts for counts in quadrants if counts.any()]
    counts = np.sum(quadrants, 0)
    low, high = np.flatnonzero(counts.sum(0))[[0, -1]] / 255
    values = np.arange(256) / 255
    values = ((values - low) / (high - low)).clip(0, 1) if high > low else values
    (rejected, false), (missed, found) = counts.reshape(2, 2, 128).sum(2)
    return ImageScores(
        jaccard=found / (found + false + missed) if found + false + missed else 1.0,
        accuracy=(found + rejected) / counts.sum(),
        mae=_mean(np.abs(values - _LABELS), counts),
        f_curve=_f_curve(counts, values),
        s_measure=_s_measure(quadrants, values),
        boundary_iou=boundary_iou(predicted > 127, truth, void),
    )


def summarise(classes: Mapping[str, Sequence[ImageScores]]) -> Scores:
    """Each as its literature does: J, P and Boundary IoU are means over classes, the others over images."""
    images = [image for scores in classes.values() for image in scores]

    def by_class(field: str) -> float:
        return 100 * float(np.mean([np.mean([getattr(image, field) for image in own]) for own in classes.values()]))

    return Scores(
        images=len(images),
        J=by_class("jaccard"),
        P=by_class("accuracy"),
        MAE=float(np.mean([image.mae for image in images])),
        max_F=float(np.mean([image.f_curve for image in images], axis=0).max()),
        S=float(np.mean([image.s_measure for image in images])),
        boundary_IoU=by_class("boundary_iou"),
    )


def _count(predicted: UInt8[np.ndarray, "H W"], labels: UInt8[np.ndarray, "H W"]) -> Counts:
    return cv2.calcHist([labels, predicted], [0, 1], None, [2, 256], [0, 2, 0, 256]).astype(float)


def _quadrants(truth: Bool[np.ndarray, "H W"]) -> list[tuple[slice, slice]]:
    """They meet just past the object's centroid."""
    moments = cv2.moments(truth.view(np.uint8))
    y, x = (1 + round(moments[name] / max(moments["m00"], 1)) for name in ("m01", "m10"))
    return [(rows, columns) for rows in (slice(y), slice(y, None)) for columns in (slice(x), slice(x, None))]


def _f_curve(counts: Counts, values: Values) -> Float[np.ndarray, "256"]:
    """At each threshold, from the highest down."""
    false, found = (np.bincount((255 * values).astype(int), row, 256)[::-1].cumsum() for row in counts)
    return (1 + _BETA_SQUARED) * found / np.maximum(_BETA_SQUARED * counts[1].sum() + found + false, _BETA_SQUARED)


def _s_measure(quadrants: Sequence[Counts], values: Values) -> float:
    """The mean of two likenesses to the truth: of object and background as wholes, and of each quadrant's structure."""
    counts = np.sum(quadrants, 0)
    right = np.stack([1 - values, values])
    if not counts.any(1).all():
        return _mean(right, counts)
    wholes = [_evenness(*side) for side in zip(right, counts, strict=True)]
    regions = [_structure(values, quadrant) for quadrant in quadrants]
    return max(0.0, (_mean(np.array(wholes), counts.sum(1)) + _mean(np.array(regions), np.sum(quadrants, (1, 2)))) / 2)


def _evenness(values: Values, counts: Float[np.ndarray, "256"]) -> float:
    mean, size = _mean(values, counts), counts.sum()
    return 2 * mean / (mean**2 + 1 + np.sqrt(np.sum(counts * (values - mean) ** 2) / max(size - 1, 1)))


def _structure(values: Values, counts: Counts) -> float:
    """SSIM without its constants."""
    x, y = _mean(values, counts), _mean(_LABELS, counts)
    alike = 4 * x * y * _mean((values - x) * (_LABELS - y), counts)
    most = (x**2 + y**2) * _mean((values - x) ** 2 + (_LABELS - y) ** 2, counts)
    return alike / most if most else 1.0


def _mean(values: np.ndarray, counts: np.ndarray) -> float:
    return float(np.sum(values * (counts / counts.sum())))


def iou(a: Bool[np.ndarray, "H W"], b: Bool[np.ndarray, "H W"]) -> float:
    """Two empty masks agree."""
    union = np.count_nonzero(a | b)
    return float(np.count_nonzero(a & b) / union) if union else 1.0


def boundary_iou(predicted: Mask, truth: Mask, void: Mask | None = None) -> float:
    """Cheng et al.: the IoU of each mask's inner band, 2% of the diagonal wide. The photo's border is an outline."""
    side = 2 * max(1, round(0.02 * float(np.hypot(*truth.shape)))) + 1

    def band(mask: Mask) -> Mask:
        # A box sum takes the same time at any width, which an erosion does not.
        inside = cv2.boxFilter(
            mask.view(np.uint8), cv2.CV_32S, (side, side), None, (-1, -1), False, cv2.BORDER_CONSTANT
        )
        return mask & (inside < side**2)

    if void is None or void.all():
        return iou(band(predicted), band(truth))
    return iou(band(predicted & ~void), band(truth & ~void))


def matched_instances(predicted: Labels, truth: Labels) -> tuple[float, int]:
    """The summed IoU of the pairs above one half, and the number of instances on both sides. See `panoptic_quality`."""
    is_any = (predicted > 0) | (truth > 0)
    pairs, shared = np.unique(predicted[is_any].astype(np.int64) << 32 | truth[is_any], return_counts=True)
    sides = pairs >> 32, pairs & 0xFFFFFFFF
    ours, theirs = (np.bincount(side, shared) for side in sides)
    overlaps = (shared / (ours[sides[0]] + theirs[sides[1]] - shared))[(sides[0] > 0) & (sides[1] > 0)]
    return float(overlaps[overlaps > 0.5].sum()), int(np.count_nonzero(ours[1:]) + np.count_nonzero(theirs[1:]))


def panoptic_quality(images: Sequence[tuple[float, int]]) -> float:
    """Kirillov et al., as a percentage, over all these images at once."""
    overlap, instances = np.sum(images, 0)
    return float(200 * overlap / instances) if instances else 100.0


def box_iou(a: Sequence[float], b: Sequence[float]) -> float:
    """Of left, top, right and bottom."""
    low, high = np.reshape([a, b], (2, 2, 2)).swapaxes(0, 1)
    shared = np.prod(np.maximum(high.min(0) - low.max(0), 0))
    return float(shared / max(np.prod(high - low, axis=1).sum() - shared, 1e-9))
