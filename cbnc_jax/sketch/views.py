"""What the network is shown of a sketch: its strokes, one pixel wide, at one scale or three."""

import cv2
import numpy as np
from jaxtyping import Shaped, UInt8
from skimage.morphology import skeletonize

from cbnc_jax.io.pixels import fit_inside, resize
from cbnc_jax.sketch.geometry import bounding_box, centred, on_canvas
from cbnc_jax.sketch.ink import Ink
from cbnc_jax.sketch.rbte import Strokes, hysteresis, remove_specks
from cbnc_jax.sketch.settings import NetworkConfig
from cbnc_jax.sketch.thresholds import threshold

SCALES = (0.9, 0.65, 0.45)
_FRAME = 3


def single_view(ink: Ink, size: int) -> Strokes:
    """The whole page."""
    return _thinned(centred(ink, size))


def scaled_views(ink: Ink, size: int) -> list[Strokes]:
    """The drawing alone, at each of `SCALES`. Unlike the authors' code, the crop keeps its last row and column."""
    ink = ink * (ink >= ink.max() / 10)
    inner = ink[_FRAME:-_FRAME, _FRAME:-_FRAME]  # Scans often have a dark rim.
    drawing = inner[bounding_box(inner)] if inner.any() else ink
    return [_thinned(on_canvas(fit_inside(drawing, int(scale * size)), size)) for scale in SCALES]


def render(strokes: Shaped[np.ndarray, "H W"], config: NetworkConfig) -> UInt8[np.ndarray, "size size 3"]:
    """Strokes from 0 to 1, of a sketch or of an rBTE, as the network's input."""
    grey = cv2.convertScaleAbs(strokes.astype(np.float32), alpha=255)
    if config.style == "ink":
        grey = ~cv2.convertScaleAbs(cv2.GaussianBlur(grey, (0, 0), 0.7), alpha=1.8)
    return cv2.cvtColor(resize(grey, (config.size, config.size)), cv2.COLOR_GRAY2RGB)


def _thinned(ink: Ink) -> Strokes:
    values = ink.astype(np.float32)
    # Capped, or strokes of nearly one tone could all lie below the high threshold, and vanish.
    level = min(threshold(values, "otsu"), values.max() / 2)
    return remove_specks(skeletonize(hysteresis(values, level)))
