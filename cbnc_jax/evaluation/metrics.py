"""J and P of co-segmentation; MAE, maximum F and S-measure of co-saliency, through PySODMetrics."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, UInt8

from cbnc_jax.errors import CbncError
from cbnc_jax.evaluation.overlap import iou

try:
    import py_sod_metrics as sod
except ImportError as error:
    raise CbncError("scoring masks needs the `eval` extra: pip install pysodmetrics") from error


class ImageScores(NamedTuple):
    jaccard: float
    accuracy: float
    mae: float
    f_curve: Float[np.ndarray, "256"]
    s_measure: float


class Scores(NamedTuple):
    """J and P are percentages; the rest run from 0 to 1."""

    images: int
    J: float
    P: float
    MAE: float
    max_F: float
    S: float

    def cells(self) -> list[str]:
        return [str(self.images), f"{self.J:.1f}", f"{self.P:.1f}", *(f"{value:.3f}" for value in self[3:])]


def score_image(predicted: UInt8[np.ndarray, "H W"], truth: Bool[np.ndarray, "H W"]) -> ImageScores:
    """J and P cut the prediction at half grey. The other three first stretch it to the full range, as is customary."""
    mask = predicted > 127
    f_handler = sod.FmeasureHandler(with_dynamic=True, with_adaptive=False, beta=0.3)
    mae, structure = sod.MAE(), _Smeasure()
    for metric in (mae, structure, sod.FmeasureV2({"f": f_handler})):
        metric.step(predicted, truth * np.uint8(255))
    return ImageScores(
        jaccard=iou(mask, truth),
        accuracy=float(np.mean(mask == truth)),
        mae=mae.maes[0],
        f_curve=f_handler.dynamic_results[0],
        s_measure=structure.sms[0],
    )


def summarise(classes: Mapping[str, Sequence[ImageScores]]) -> Scores:
    """Each as its literature does: J and P are means over classes, the others over images."""
    images = [image for scores in classes.values() for image in scores]
    return Scores(
        images=len(images),
        J=100 * float(np.mean([np.mean([image.jaccard for image in scores]) for scores in classes.values()])),
        P=100 * float(np.mean([np.mean([image.accuracy for image in scores]) for scores in classes.values()])),
        MAE=float(np.mean([image.mae for image in images])),
        max_F=float(np.mean([image.f_curve for image in images], axis=0).max()),
        S=float(np.mean([image.s_measure for image in images])),
    )


class _Smeasure(sod.Smeasure):
    def ssim(self, pred: np.ndarray, gt: np.ndarray) -> float:
        """A centroid on the last row or column leaves a quadrant empty. It weighs nothing, but its NaN spreads."""
        return super().ssim(pred, gt) if pred.size else 0.0
