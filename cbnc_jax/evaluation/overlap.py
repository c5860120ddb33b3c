"""Intersection over union, of masks and of boxes."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool


def iou(a: Bool[np.ndarray, "H W"], b: Bool[np.ndarray, "H W"]) -> float:
    """Two empty masks agree."""
    union = np.count_nonzero(a | b)
    return float(np.count_nonzero(a & b) / union) if union else 1.0


def box_iou(a: Sequence[float], b: Sequence[float]) -> float:
    """Of left, top, right and bottom."""
    low, high = np.reshape([a, b], (2, 2, 2)).swapaxes(0, 1)
    shared = np.prod(np.maximum(high.min(0) - low.max(0), 0))
    return float(shared / max(np.prod(high - low, axis=1).sum() - shared, 1e-9))
