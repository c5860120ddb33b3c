"""The segments to paste: from COCO's annotations, from masks, or with no labels by LOST (Siméoni et al.)."""

import contextlib
import functools
import io
from collections.abc import Callable, Hashable, Mapping
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Bool, Float, UInt8
from pycocotools.coco import COCO
from scipy import ndimage

from cbnc_jax.errors import UsageError
from cbnc_jax.features.extractor import Extractor, Patches
from cbnc_jax.features.settings import DINO_S16, FeatureConfig
from cbnc_jax.io.collection import Collection
from cbnc_jax.io.images import Photo
from cbnc_jax.io.masks import read_small_mask
from cbnc_jax.io.pixels import Mask, at_most, resize
from cbnc_jax.refine.bilateral import bilateral_solve
from cbnc_jax.runtime.programs import Devices
from cbnc_jax.runtime.runner import Stage

_SMALLEST_PART = 0.01

FEATURES = FeatureConfig(DINO_S16, 384, "keys")
_CANDIDATES = 100
_REFINED_SIDE = 384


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


def lost_stages(devices: Devices, refine: bool = True) -> list[Stage]:
    """From a `Photo` to the photo and its mask, which may be smaller."""
    extractor = Extractor([FEATURES], "bfloat16", devices)

    def finish(photo: Photo, patches: list[Patches]) -> tuple[Photo, np.ndarray]:
        mask = lost_mask(np.asarray(patches[0].features, np.float32))
        return photo, refined(photo.pixels, mask) if refine else mask

    return extractor.program.between(lambda photo: extractor.prepare(photo.pixels), finish)


def lost_mask(keys: Float[np.ndarray, "h w d"]) -> Bool[np.ndarray, "h w"]:
    """The seed is the patch that agrees with the fewest others, since an object is smaller than its background."""
    flat = keys.reshape(-1, keys.shape[-1])
    similarity = flat @ flat.T
    loneliest = np.argsort((similarity > 0).sum(1), kind="stable")[:_CANDIDATES]
    seed = loneliest[0]
    seeds = loneliest[similarity[seed, loneliest] > 0]
    parts, _ = ndimage.label((similarity[seeds].sum(0) > 0).reshape(keys.shape[:2]))
    return (parts == parts.flat[seed]) & (parts > 0)


def refined(pixels: UInt8[np.ndarray, "H W 3"], coarse: Bool[np.ndarray, "h w"]) -> Bool[np.ndarray, "_h _w"]:
    """Snapped to the photo's edges, with holes filled, and only its largest part."""
    small = at_most(pixels, _REFINED_SIDE)
    target = resize(coarse.astype(np.float32), small.shape[:2]) > 0.5
    parts, count = ndimage.label(ndimage.binary_fill_holes(bilateral_solve(small, target.astype(np.float32)) > 0.5))
    return parts == 1 + np.bincount(parts.ravel())[1:].argmax() if count else target
