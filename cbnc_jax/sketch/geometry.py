"""The square views of an edge map or a photo that a network is shown."""

import math

import cv2
import numpy as np

from cbnc_jax.io.pixels import fit_inside, resize
from cbnc_jax.sketch.settings import GeometryConfig

_ENLARGED = 256 / 224
_WIDEST = math.log(4 / 3)


def on_canvas(pixels: np.ndarray, side: int) -> np.ndarray:
    """In the middle of a black square."""
    rows, columns = side - pixels.shape[0], side - pixels.shape[1]
    return cv2.copyMakeBorder(
        pixels, rows // 2, rows - rows // 2, columns // 2, columns - columns // 2, cv2.BORDER_CONSTANT
    )


def centred(pixels: np.ndarray, side: int, pad: bool = True) -> np.ndarray:
    """As a square: padded with black, or else stretched."""
    return on_canvas(fit_inside(pixels, side), side) if pad else resize(pixels, (side, side))


def random_view(pixels: np.ndarray, size: int, config: GeometryConfig, rng: np.random.Generator) -> np.ndarray:
    """Padded, rotated, cropped, resized, bent and mirrored, in that order."""
    if config.pad:
        pixels = centred(pixels, round(size * _ENLARGED))
    if config.rotation:
        height, width = pixels.shape[:2]
        rotation = cv2.getRotationMatrix2D(((width - 1) / 2, (height - 1) / 2), rng.uniform(-1, 1) * config.rotation, 1)
        pixels = cv2.warpAffine(pixels, rotation, (width, height), flags=cv2.INTER_NEAREST)
    if config.smallest_crop < 1:
        pixels = pixels[random_box(pixels.shape[:2], config.smallest_crop, rng)]
    pixels = cv2.resize(pixels, (size, size), interpolation=cv2.INTER_LINEAR)
    pixels = bent(pixels, config.bend, rng) if config.bend else pixels
    return cv2.flip(pixels, 1) if config.mirror and rng.random() < 0.5 else pixels


def bent(square: np.ndarray, share: float, rng: np.random.Generator) -> np.ndarray:
    """Smoothly, by random shifts of a grid of 4 x 4 points. `share` of the side is their standard deviation."""
    side = len(square)
    shifts = cv2.resize(rng.normal(0, share * side, (4, 4, 2)), (side, side), interpolation=cv2.INTER_CUBIC)
    sources = shifts + np.dstack(np.meshgrid(range(side), range(side)))
    return cv2.remap(square, sources.astype(np.float32), None, cv2.INTER_LINEAR)


def random_box(shape: tuple[int, ...], smallest: float, rng: np.random.Generator) -> tuple[slice, slice]:
    """At least `smallest` of the area, from 3:4 to 4:3. After ten misses, the largest such box in the middle."""
    height, width = shape
    for _ in range(10):
        area, aspect = height * width * rng.uniform(smallest, 1), math.exp(rng.uniform(-_WIDEST, _WIDEST))
        rows, columns = round(math.sqrt(area / aspect)), round(math.sqrt(area * aspect))
        if 0 < rows <= height and 0 < columns <= width:
            top, left = rng.integers(height - rows + 1), rng.integers(width - columns + 1)
            return slice(top, top + rows), slice(left, left + columns)
    rows, columns = min(height, round(width * 4 / 3)), min(width, round(height * 4 / 3))
    return slice((height - rows) // 2, (height + rows) // 2), slice((width - columns) // 2, (width + columns) // 2)


def bounding_box(pixels: np.ndarray) -> tuple[slice, slice]:
    """Of all that is not zero; of everything, if all is."""
    left, top, width, height = cv2.boundingRect(np.uint8(np.atleast_3d(pixels).any(-1)))
    return (slice(top, top + height), slice(left, left + width)) if width else (slice(None), slice(None))
