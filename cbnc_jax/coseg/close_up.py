"""A second pass on one or two crops round small objects, where each patch then covers less of them."""

import dataclasses
import math
from collections.abc import Sequence

import cv2
import numpy as np

from cbnc_jax.coseg.hints import Hints
from cbnc_jax.coseg.segment import Result
from cbnc_jax.coseg.settings import CosegConfig
from cbnc_jax.io.images import Photo
from cbnc_jax.io.pixels import Mask, resize

_LARGEST_CROP = 0.6  # As a share of the photo; a larger one would show little that is new.
_SPLITS = np.linspace(0.2, 0.8, 7)

Window = tuple[slice, slice]


def windows(photo: Photo, result: Result, config: CosegConfig) -> list[Window]:
    """None if there is no object, or no need. Small objects that lie far apart get two."""
    is_small = 0 < thickness(result) < config.small_object
    if not (is_small or config.close_up) or (result.marks and result.marks.is_whole):
        return []
    mask = cv2.resize(result.refined, photo.pixels.shape[1::-1]) > 0.5
    if not mask.any():
        return []
    choices = [[_round(mask)]]
    if is_small:
        for axis, places in enumerate(np.indices(mask.shape, sparse=True)):
            sides = ([mask & before, mask & ~before] for before in (places < s * mask.shape[axis] for s in _SPLITS))
            choices += [[_round(side) for side in both] for both in sides if all(map(np.any, both))]

    def largest(choice: list[Window]) -> float:
        return max(mask[window].size for window in choice) / mask.size

    # A second crop takes as long again, so it must earn that.
    best = min(choices, key=lambda choice: largest(choice) * len(choice) ** 0.7)
    return best if largest(best) < _LARGEST_CROP else []


def thickness(result: Result) -> float:
    """In patches: four times the mean distance to the outline, which for a strip is its width."""
    mask = (result.refined > 0.5).view(np.uint8)
    left, top, width, height = cv2.boundingRect(mask)
    framed = cv2.copyMakeBorder(mask[top : top + height + 1, left : left + width + 1], 1, 1, 1, 1, cv2.BORDER_CONSTANT)
    depth = cv2.distanceTransform(framed, cv2.DIST_L2, 3)
    return 4 * float(depth.sum()) / max(cv2.countNonZero(mask), 1) * math.sqrt(result.coarse.size / mask.size)


def crop(photo: Photo, window: Window) -> Photo:
    pixels = np.ascontiguousarray(photo.pixels[window])
    scale = photo.shape[0] / len(photo.pixels)
    return Photo(pixels, (math.ceil(scale * pixels.shape[0]), math.ceil(scale * pixels.shape[1])))


def crop_hints(hints: Hints, photo: Photo, window: Window) -> Hints:
    shape = photo.pixels.shape[:2]
    start, stop = np.array([side.indices(length)[:2] for side, length in zip(window, shape, strict=True)]).T / shape
    kept, dropped = (resize(resize(np.asarray(plane), shape)[window], plane.shape).clip(0, 1) for plane in hints[:2])
    prompts = ((hints.prompts - np.tile(start, 2)) / np.tile(stop - start, 2)).astype(np.float32)
    is_in_view = (prompts[:, :2] < 1).all(1) & (prompts[:, 2:] >= 0).all(1)
    return Hints(kept, dropped, prompts, hints.signs * is_in_view)


def pasted_back(photo: Photo, result: Result, closer: Sequence[tuple[Window, Result]]) -> Result:
    """The photo's result with the outlines of the crops, but for a crop that has none."""
    first = cv2.resize(result.refined, photo.pixels.shape[1::-1])
    refined = np.zeros_like(first)
    for window, seen in closer:
        soft = cv2.resize(seen.refined, first[window].shape[::-1]) if seen.refined.max() > 0.5 else first[window]
        refined[window] = np.maximum(refined[window], soft)
    return dataclasses.replace(result, refined=refined)


def _round(mask: Mask) -> Window:
    def with_margin(start: int, length: int, side: int) -> slice:
        margin = int(0.15 * length + 0.04 * side)
        return slice(max(start - margin, 0), start + length + margin)

    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    return with_margin(top, height, mask.shape[0]), with_margin(left, width, mask.shape[1])
