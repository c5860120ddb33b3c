"""A second pass on a crop round a small object, where each patch then covers less of it."""

import dataclasses
import math
from collections.abc import Sequence

import cv2
import numpy as np

from cbnc_jax.coseg.class_model import ClassModel
from cbnc_jax.coseg.result import Result
from cbnc_jax.coseg.stages import Stages
from cbnc_jax.io.images import Photo

_LARGEST_CROP = 0.6  # As a share of the photo; a larger one would show little that is new.

Box = tuple[slice, slice]


def look_closer(stages: Stages, batch: Sequence[tuple[ClassModel, Photo, Result]]) -> list[Result]:
    """The same results, with a finer outline where the object is small. Presence stays that of the whole photo."""
    results = [result for *_, result in batch]
    boxes = {row: box for row, (_, photo, result) in enumerate(batch) if (box := _box_round_object(photo, result))}
    crops = [_crop(batch[row][1], box) for row, box in boxes.items()]
    described = stages.describe([stages.prepare(crop) for crop in crops])
    found = stages.segment([(batch[row][0], seen) for row, seen in zip(boxes, described, strict=True)])
    for (row, box), crop, seen, segmentation in zip(boxes.items(), crops, described, found, strict=True):
        closer = stages.finish(crop, seen.image, segmentation)
        if closer.refined.max() > 0.5:
            refined = np.zeros(batch[row][1].pixels.shape[:2], np.float32)
            refined[box] = cv2.resize(closer.refined, crop.pixels.shape[1::-1])
            results[row] = dataclasses.replace(results[row], refined=refined)
    return results


def _box_round_object(photo: Photo, result: Result) -> Box | None:
    height, width = photo.pixels.shape[:2]
    x, y, across, down = cv2.boundingRect((cv2.resize(result.refined, (width, height)) > 0.5).astype(np.uint8))

    def with_margin(start: int, length: int, side: int) -> slice:
        margin = int(0.15 * length + 0.04 * side)
        return slice(max(start - margin, 0), start + length + margin)

    box = with_margin(y, down, height), with_margin(x, across, width)
    return box if across and photo.pixels[box].size < _LARGEST_CROP * photo.pixels.size else None


def _crop(photo: Photo, box: Box) -> Photo:
    pixels = np.ascontiguousarray(photo.pixels[box])
    scale = photo.shape[0] / len(photo.pixels)
    return Photo(pixels, (math.ceil(scale * pixels.shape[0]), math.ceil(scale * pixels.shape[1])))
