"""Which images are held out for validation. An image keeps its side for good, and its copies join it there."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from cbnc_jax.imports import LATE_IMPORT
from cbnc_jax.store.files import fingerprint

TRAIN, VALIDATION = "train", "val"

_SEED, _HELD_OUT = 0, 0.2
_COPY = 0.2  # The distance between thumbnails of length one: a correlation of 0.98.
_NEIGHBOURS = 8


class Placed(NamedTuple):
    """`look` is from `look_of`. `side` is the one that the image has had, if any."""

    digest: str
    look: str | None
    label: int
    side: str | None = None


def sides_of(images: Sequence[Placed]) -> list[str]:
    """By a draw on each image's content. A class gets both sides if it can."""
    families = _families(images)
    sides = {family: image.side for family, image in zip(families, images, strict=True) if image.side}
    draws = [int(fingerprint([_SEED, image.digest])[:8], 16) / 16**8 for image in images]
    classes: dict[int, dict[int, float]] = {}
    for draw, family, image in sorted(zip(draws, families, images, strict=True), key=lambda one: one[0]):
        classes.setdefault(image.label, {}).setdefault(family, draw)
    for _, drawn in sorted(classes.items()):
        for side, order in ((TRAIN, reversed(drawn)), (VALIDATION, iter(drawn))):
            free = next((family for family in order if family not in sides), None)
            if free is not None and side not in map(sides.get, drawn):
                sides[free] = side
        for family, draw in drawn.items():
            sides.setdefault(family, VALIDATION if draw < _HELD_OUT else TRAIN)
    return [image.side or sides[family] for image, family in zip(images, families, strict=True)]


def _families(images: Sequence[Placed]) -> list[int]:
    """The same number for an image and its copies, resized, retouched or saved again."""
    with LATE_IMPORT:
        from scipy import sparse, spatial

    if not images:
        return []
    known = np.array([[*bytes.fromhex(image.look or image.digest * 2)] for image in images], np.float32)
    looks, which = np.unique(known, axis=0, return_inverse=True)
    looks -= looks.mean(1, keepdims=True)
    looks /= np.linalg.norm(looks, axis=1, keepdims=True) + 1e-9
    # The tree holds the coarsest sixteen numbers of each, since one of many more would be no quicker than all pairs.
    coarse = np.array([cv2.dct(look.reshape(8, 8))[:4, :4].ravel() for look in looks])
    near = spatial.KDTree(coarse).query(coarse, _NEIGHBOURS, distance_upper_bound=_COPY)[1]
    one, rank = np.nonzero(near < len(looks))
    is_copy = np.linalg.norm(looks[one] - looks[other := near[one, rank]], axis=1) < _COPY
    links = sparse.coo_array((is_copy[is_copy], (one[is_copy], other[is_copy])), (len(looks),) * 2)
    return sparse.csgraph.connected_components(links, directed=False)[1][which.ravel()].tolist()
