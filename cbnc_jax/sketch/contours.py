"""Edge detectors that need no weights. Each takes RGB, and returns strengths from 0 to 1."""

import cv2
import numpy as np
from jaxtyping import Float

from cbnc_jax.io.pixels import Pixels

EdgeMap = Float[np.ndarray, "H W"]

_TONES = 6


def gradient_edges(pixels: Pixels) -> EdgeMap:
    """Colour contrast that holds at a fine and a coarse scale, as texture does not."""
    colours = _lab(pixels)
    return _saturated(np.sqrt(_slope(colours, 1.2) * _slope(colours, 3.5)), half=1.5)


def region_edges(pixels: Pixels) -> EdgeMap:
    """The closed borders between a few flat tones, as in a poster, each as strong as the contrast across it."""
    colours = _lab(cv2.medianBlur(pixels, 5))
    cv2.setRNGSeed(0)
    sample = colours[::8, ::8].reshape(-1, 3)
    _, _, tones = cv2.kmeans(
        sample, min(_TONES, len(sample)), None, (cv2.TERM_CRITERIA_MAX_ITER, 8, 0), 1, cv2.KMEANS_PP_CENTERS
    )
    # Not by NumPy's product, whose threads would then spin on the cores that the network needs.
    nearness = cv2.transform(colours, np.c_[tones, -np.square(tones).sum(1) / 2])
    nearest = cv2.reduceArgMax(nearness.reshape(-1, len(tones)), 1).astype(np.uint8)
    poster = tones.take(cv2.medianBlur(nearest.reshape(pixels.shape[:2]), 5), axis=0)
    return _saturated(np.sqrt(_slope(poster, 1.2) * _slope(colours, 2.0)), half=2.5)


def line_edges(pixels: Pixels) -> EdgeMap:
    """What is darker than its surroundings, as a pen would trace it: one line for a wire, not two."""
    light = _lab(cv2.medianBlur(pixels, 3))[..., 0]
    darker = cv2.GaussianBlur(light, (0, 0), 3.2) - cv2.GaussianBlur(light, (0, 0), 1.6)
    return _saturated(np.maximum(darker, 0), half=2.0)


def _lab(pixels: Pixels) -> Float[np.ndarray, "H W 3"]:
    return cv2.multiply(cv2.cvtColor(pixels, cv2.COLOR_RGB2Lab), (100 / 255, 1, 1, 0), dtype=cv2.CV_32F)


def _slope(colours: Float[np.ndarray, "H W 3"], sigma: float) -> EdgeMap:
    smooth = cv2.GaussianBlur(colours, (0, 0), sigma)
    squares = sum(np.square(cv2.Sobel(smooth, -1, *order, scale=1 / 8)) for order in ((1, 0), (0, 1)))
    return np.sqrt(cv2.transform(squares, np.ones((1, 3))))


def _saturated(strength: EdgeMap, half: float) -> EdgeMap:
    """Faint contrast fades to nothing, and strong contrast approaches 1 without a flat top."""
    squared = np.square(strength)
    return squared / (squared + 4 * half**2)
