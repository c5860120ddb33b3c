"""rBTE's five thresholds, as scikit-image defines them, from one sort of the values."""

import math

import numpy as np
from jaxtyping import Float
from skimage import filters

from cbnc_jax.sketch.settings import Threshold

_BINS = 256


def threshold(values: Float[np.ndarray, "*shape"], method: Threshold) -> float:
    """Of a constant map, its value: nothing lies above it."""
    if method == "mean":
        return float(values.mean())
    ordered = np.sort(values, axis=None)
    if ordered[0] == ordered[-1]:
        return float(ordered[0])
    if method == "li":
        return _li(ordered)
    edges = np.linspace(ordered[0], ordered[-1], _BINS + 1, dtype=ordered.dtype)
    counts = np.diff(np.searchsorted(ordered, edges[:-1]), append=len(ordered))
    return float(getattr(filters, f"threshold_{method}")(hist=(counts, (edges[:-1] + edges[1:]) / 2)))


def _li(ordered: Float[np.ndarray, " n"]) -> float:
    """Li's minimum cross-entropy iteration. Running sums make each round two look-ups, not two passes."""
    lowest = ordered[0]
    above = ordered[np.searchsorted(ordered, lowest, "right") :] - lowest
    sums, at_lowest = np.cumsum(above, dtype=np.float64), len(ordered) - len(above)
    level, seen = sums[-1] / len(ordered), {0}
    while (split := int(np.searchsorted(above, above.dtype.type(level), "right"))) not in seen:
        seen.add(split)
        back, fore = sums[split - 1] / (at_lowest + split), (sums[-1] - sums[split - 1]) / (len(above) - split)
        level = (back - fore) / math.log(back / fore)
    return float(level + lowest)
