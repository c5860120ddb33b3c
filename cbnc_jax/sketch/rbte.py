"""Randomized binary thin edges (Efthymiadis, Tolias and Chum): an edge map made to look like a sketch.

One departure from the authors' code: there, an empty map comes out all ones. Here it stays empty.
"""

import functools
import math

import cv2
import numpy as np
from jaxtyping import Bool, Float, UInt8
from skimage import filters

from cbnc_jax.imports import LATE_IMPORT
from cbnc_jax.sketch.contours import EdgeMap
from cbnc_jax.sketch.geometry import centred, random_view
from cbnc_jax.sketch.settings import RbteConfig, Threshold

Strokes = Bool[np.ndarray, "H W"]

SMALLEST_COMPONENT = 11
_TRIANGLE = np.array([1, 2, 3, 4, 5, 4, 3, 2, 1], np.float32) / 25
_THRESHOLD_NOISE, _SPREAD_NOISE = 10.0, 0.2

_BINS = 256


def random_rbte(
    edges: UInt8[np.ndarray, "h w detectors"], size: int, config: RbteConfig, rng: np.random.Generator
) -> Float[np.ndarray, "size size"]:
    """One training sample: strokes 1, background 0. The ablations that skip the threshold leave values between."""
    chosen = cv2.extractChannel(edges, config.channels[rng.integers(len(config.channels))])
    values = random_view(chosen, size, config.geometry, rng).astype(np.float32)
    if config.suppress:
        values = suppress_non_maxima(values)
    if not config.thresholds:
        return values / 255
    method = config.thresholds[rng.integers(len(config.thresholds))]
    level = threshold(values, method) if isinstance(method, str) else method
    if values.min() < (noisy := level + rng.normal(0, _THRESHOLD_NOISE)) < values.max():
        level = noisy
    strokes = hysteresis(values, level, rng.normal(0, _SPREAD_NOISE))
    return remove_specks(strokes).astype(np.float32)


def fixed_rbte(edges: UInt8[np.ndarray, "h w detectors"], size: int, config: RbteConfig) -> Strokes:
    """Of a validation photo: the green channel, which is HED's in the paper, and nothing random."""
    values = suppress_non_maxima(centred(edges[..., 1], size, config.geometry.pad).astype(np.float32))
    return remove_specks(hysteresis(values, threshold(values, "otsu")))


def suppress_non_maxima(values: EdgeMap) -> EdgeMap:
    """Keeps a pixel unless one within two steps across its edge is larger, as OpenCV's ximgproc does."""
    smooth = cv2.sepFilter2D(values, -1, _TRIANGLE, _TRIANGLE)
    xx, yy, xy = (cv2.Sobel(smooth, -1, *order) for order in ((2, 0), (0, 2), (1, 1)))
    # The angle is atan(dy / dx). Steps go both ways, so only this direction is needed, not the angle.
    dx, dy = xx + np.float32(255e-5), np.copysign(xy != 0, -xy, dtype=np.float32) * yy
    length = cv2.magnitude(dx, dy) + np.float32(1e-20)
    dx, dy = dx / length, dy / length
    rows, columns = _grid(values.shape)
    largest = values.copy()
    for step in (-2, -1, 1, 2):
        x, y = cv2.scaleAdd(dx, step, columns), cv2.scaleAdd(dy, step, rows)
        cv2.max(largest, cv2.remap(values, x, y, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE), largest)
    return cv2.copyTo(values, (largest <= values).view(np.uint8))


@functools.lru_cache(maxsize=8)
def _grid(shape: tuple[int, ...]) -> Float[np.ndarray, "2 H W"]:
    return np.indices(shape, np.float32)


def hysteresis(values: EdgeMap, level: float, spread: float = 0.0) -> Strokes:
    """The 4-connected regions above a low threshold that reach a high one. `spread` moves the two apart."""
    low, high = sorted((max(0.1, 0.5 - spread), min(2.0, 1.5 + spread)))
    count, labels = cv2.connectedComponents((values > low * level).view(np.uint8), connectivity=4)
    strong = np.zeros(count, bool)
    strong[labels.take(np.flatnonzero(values > high * level))] = True
    strokes = strong.take(labels)
    return hysteresis(values, level) if spread and strokes.all() else strokes


def remove_specks(strokes: Strokes, smallest: int = SMALLEST_COMPONENT) -> Strokes:
    """Drops the 8-connected components of fewer than `smallest` pixels, but never the largest."""
    count, labels = cv2.connectedComponents(strokes.view(np.uint8), connectivity=8)
    places = np.flatnonzero(strokes)
    sizes = np.bincount(owners := labels.take(places), minlength=count)
    kept = np.zeros(strokes.shape, bool)
    kept.ravel()[places] = (sizes >= min(smallest, int(sizes.max()))).take(owners)
    return kept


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
    with LATE_IMPORT:  # scikit-image imports on first use.
        of_histogram = getattr(filters, f"threshold_{method}")
    return float(of_histogram(hist=(counts, (edges[:-1] + edges[1:]) / 2)))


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
