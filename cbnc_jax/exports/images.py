"""The exports that make an image of each photo."""

from collections.abc import Callable, Collection

import cv2
import numpy as np

from cbnc_jax.exports import NEED_INSTANCES, TRAINING_EXPORTS, CutoutConfig
from cbnc_jax.exports.cutouts import Origin, cutout
from cbnc_jax.io.images import Photo
from cbnc_jax.io.masks import Grey, Labels
from cbnc_jax.io.pixels import encode
from cbnc_jax.report import pictures

NEED_THE_PHOTO = frozenset({"cutouts", "crops", "overlays"})
INSTANCES = "instances/{}.png"


def export_images(
    kinds: Collection[str],
    stem: str,
    mask: Grey,
    soft: Grey,
    instances: Callable[[], Labels],
    photo: Photo | None,
    label: int,
    cutouts: CutoutConfig,
    origin: Origin,
) -> dict[str, bytes | None]:
    """By path. `mask` is 0 or 255. Without the `photo`, some are `None`."""
    left, top, width, height = cv2.boundingRect(mask)
    of_mask = {
        "soft": lambda: soft,
        "labels": lambda: (mask > 0) * np.min_scalar_type(label).type(label),
        "instances": instances,
    }
    of_photo: dict[str, Callable[[Photo], np.ndarray]] = {
        "cutouts": lambda photo: cutout(photo, mask, cutouts, origin),
        "crops": lambda photo: photo.pixels[top : top + height, left : left + width],
        "overlays": lambda photo: pictures.overlay(photo.pixels, mask),
    }
    files: dict[str, bytes | None] = {}
    for kind in sorted({*kinds, *["instances"] * bool(NEED_INSTANCES.intersection(kinds))}):
        suffix = {"overlays": ".jpg", "cutouts": f".{cutouts.format}"}.get(kind, ".png")
        if kind in TRAINING_EXPORTS and not width:
            continue
        if kind in of_mask:
            files[f"{kind}/{stem}{suffix}"] = encode(of_mask[kind](), suffix)
        elif kind in of_photo:
            files[f"{kind}/{stem}{suffix}"] = photo and encode(of_photo[kind](photo), suffix, **photo.tags)
    return files
