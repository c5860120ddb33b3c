"""Colouring is no stroke: what is wider than a pen gives its border, and the lines that are drawn on it."""

import cv2
import numpy as np
from jaxtyping import UInt8

from cbnc_jax.io.pixels import at_most
from cbnc_jax.sketch.geometry import bounding_box

Plane = UInt8[np.ndarray, "H W"]
Colours = UInt8[np.ndarray, "H W 3"]

FAINTEST = 24  # Of 255. Less is the grain of paper, or the ringing of a JPEG.

_SIDE = 384
_WIDEST_PEN, _WIDEST_CRAYON = 1 / 5, 1 / 20  # As shares of the drawing. The second is of colour beside a black pen.


def strongest(colours: Colours) -> Plane:
    return np.maximum.reduce(cv2.split(colours))


def line_drawing(marks: Colours) -> Plane:
    """`marks` is each channel's distance from the paper. A drawing in one pen comes back as it is."""
    small = at_most(marks, _SIDE)
    ink, black = strongest(small), np.minimum.reduce(cv2.split(small))
    extent = max(ink[bounding_box(ink > FAINTEST)].shape)
    pen, crayon = (_disc(share * extent) for share in (_WIDEST_PEN, _WIDEST_CRAYON))
    fills = _wide(small, pen)
    if np.count_nonzero(black > 160) > extent:
        fills = cv2.max(fills, _wide(small * (ink - black > FAINTEST)[..., None], crayon))
    if fills.max() < FAINTEST:
        return _levelled(strongest(marks), marks)
    lines = strongest(cv2.divide(cv2.subtract(small, fills), cv2.max(~fills, (64,) * 4), scale=255))
    borders = strongest(cv2.morphologyEx(fills, cv2.MORPH_GRADIENT, _disc(3)))
    return cv2.max(_levelled(lines, small), cv2.multiply(borders, 4))


def _levelled(ink: Plane, marks: Colours) -> Plane:
    """A pale colour counts as much as black."""
    reach = _disc(max(ink.shape) / 60)
    is_coloured = strongest(marks) - np.minimum.reduce(cv2.split(marks)) > FAINTEST
    return np.where(is_coloured, cv2.divide(ink, cv2.max(cv2.dilate(ink, reach), 2 * FAINTEST), scale=255), ink)


def _wide(marks: Colours, disc: Plane) -> Colours:
    """What the disc fits into, grown again into the corners that it misses."""
    return cv2.min(marks, cv2.dilate(cv2.erode(marks, disc, borderValue=(0,) * 4), disc, iterations=2))


def _disc(width: float) -> Plane:
    return cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (max(3, round(width) | 1),) * 2)
