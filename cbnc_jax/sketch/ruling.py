"""Takes the printed lines of ruled or squared paper out of a drawing's ink."""

import cv2
import numpy as np
from jaxtyping import UInt8

from cbnc_jax.io.pixels import at_most

_SIDE = 512
_FAINT = 16, 0.65  # A printed line is darker than the first, of 255, and below this share of the darkest stroke.
_SHORTEST, _IN_ALL = 0.4, 4.0  # Of each line, and of all together, as shares of the page's shorter side.
_MARGIN = 1.25


def without_ruling(ink: UInt8[np.ndarray, "H W"]) -> UInt8[np.ndarray, "H W"]:
    """Many long, thin, straight lines that are fainter than the pen are a ruling. All that is as faint then goes."""
    # Shrinking would fade thin lines, so each pixel first takes the darkest ink near it.
    reach = 1 + 2 * (max(ink.shape) // _SIDE)
    small = at_most(cv2.dilate(ink, np.ones((reach, reach), np.uint8)), _SIDE)
    darkest_near = cv2.dilate(small, np.ones((5, 5), np.uint8))
    thin = cv2.morphologyEx(small, cv2.MORPH_TOPHAT, np.ones((9, 9), np.uint8)) > _FAINT[0]
    faint = thin & (darkest_near < _FAINT[1] * small.max())
    side = min(small.shape)
    found = cv2.HoughLinesP(faint.view(np.uint8), 1, np.pi / 360, side // 4 + 1, None, _SHORTEST * side, side / 16)
    ends = np.zeros((0, 2, 2), np.int32) if found is None else found.reshape(-1, 2, 2)
    lines = cv2.polylines(np.zeros_like(small), ends, False, (1,), 3).view(bool) & faint
    if lines.sum() < 3 * _IN_ALL * side:
        return ink
    return ink * (ink > _MARGIN * np.percentile(darkest_near[lines], 85))
