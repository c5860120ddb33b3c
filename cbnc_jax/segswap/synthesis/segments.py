"""Photos with segments to cut out of them: from COCO's annotations, or from a folder of masks."""

import contextlib
import functools
import io
from collections.abc import Callable, Hashable, Mapping
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from cbnc_jax.errors import CbncError, UsageError
from cbnc_jax.io.collection import Collection
from cbnc_jax.io.masks import read_small_mask
from cbnc_jax.io.pixels import Mask, resize

_SMALLEST_PART = 0.01


class Annotated(NamedTuple):
    """`segments(shape)` gives each segment's category, and its mask at that size."""

    file: Path
    categories: frozenset[Hashable]
    segments: Callable[[tuple[int, ...]], list[tuple[Hashable, Mask]]]


def from_masks(photos: Collection, masks: Mapping[str, Path]) -> list[Annotated]:
    """Each connected part of a mask is a segment. A photo's category is its folder; with one folder, itself."""

    def parts(file: Path, category: str, shape: tuple[int, ...]) -> list[tuple[Hashable, Mask]]:
        _, labels = cv2.connectedComponents(read_small_mask(file, shape))
        large = np.flatnonzero(np.bincount(labels.ravel())[1:] >= _SMALLEST_PART * labels.size)
        return [(category, labels == 1 + label) for label in large]

    return [
        Annotated(photos.root / path, frozenset({category}), functools.partial(parts, masks[path], category))
        for group, paths in photos.groups.items()
        for path in paths
        if path in masks and (category := group if len(photos.groups) > 1 else path)
    ]


def from_coco(root: Path, annotations: Path) -> list[Annotated]:
    """Crowds are no segments, though they count as present."""
    try:
        from pycocotools.coco import COCO
    except ImportError as error:
        raise CbncError(f"{annotations}: reading COCO annotations needs the `eval` extra") from error
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            coco = COCO(annotations)
    except (OSError, ValueError, KeyError, AssertionError) as error:
        raise UsageError(f"{annotations}: is missing, or is not a COCO instances file") from error

    def instances(image: int, shape: tuple[int, ...]) -> list[tuple[Hashable, Mask]]:
        notes = [note for note in coco.imgToAnns[image] if not note.get("iscrowd")]
        return [(note["category_id"], resize(np.ascontiguousarray(coco.annToMask(note)), shape) > 0) for note in notes]

    photos = [
        Annotated(file, frozenset(note["category_id"] for note in coco.imgToAnns[n]), functools.partial(instances, n))
        for n, image in coco.imgs.items()
        if (file := root / image["file_name"]).is_file()
    ]
    if not photos:
        raise UsageError(f"{root}: holds none of the images of {annotations}; give the folder that its names start at")
    return photos
