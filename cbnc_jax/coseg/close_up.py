"""A second pass on a crop round a small object, where each patch then covers less of it."""

import dataclasses
import math

import cv2
import numpy as np

from cbnc_jax.coseg.segment import Result
from cbnc_jax.io.images import Photo

_LARGEST_CROP = 0.6  # As a share of the photo; a larger one would show little that is new.

Slices = tuple[slice, slice]


def box_round(photo: Photo, result: Result) -> Slices | None:
    """`None` if there is no object, or no need."""
    height, width = photo.pixels.shape[:2]
    x, y, across, down = cv2.boundingRect((cv2.resize(result.refined, (width, height)) > 0.5).astype(np.uint8))

    def with_margin(start: int, length: int, side: int) -> slice:
        margin = int(0.15 * length + 0.04 * side)
        return slice(max(start - margin, 0), start + length + margin)

    box = with_margin(y, down, height), with_margin(x, across, width)
    return box if across and photo.pixels[box].size < _LARGEST_CROP * photo.pixels.size else None


def crop(photo: Photo, box: Slices) -> Photo:
    pixels = np.ascontiguousarray(photo.pixels[box])
    scale = photo.shape[0] / len(photo.pixels)
    return Photo(pixels, (math.ceil(scale * pixels.shape[0]), math.ceil(scale * pixels.shape[1])))


def pasted_back(photo: Photo, result: Result, box: Slices, closer: Result) -> Result:
    """The photo's result with the crop's outline, unless the crop has none."""
    if closer.refined.max() <= 0.5:
        return result
    refined = np.zeros(photo.pixels.shape[:2], np.float32)
    refined[box] = cv2.resize(closer.refined, refined[box].shape[::-1])
    return dataclasses.replace(result, refined=refined)
