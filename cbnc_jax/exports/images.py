"""The exports that make an image of each photo."""

from collections.abc import Collection

import cv2
import numpy as np

from cbnc_jax.exports import TRAINING_EXPORTS
from cbnc_jax.io.images import Photo
from cbnc_jax.io.masks import Grey
from cbnc_jax.io.pixels import encode
from cbnc_jax.report import pictures

NEED_THE_PHOTO = frozenset({"cutouts", "crops", "overlays"})


def export_images(
    kinds: Collection[str], stem: str, mask: Grey, soft: Grey, photo: Photo | None, label: int
) -> dict[str, bytes | None]:
    """By path. `mask` is 0 or 255. Without the `photo`, those that need it are `None`."""
    pixels = photo.pixels if photo else None
    left, top, width, height = cv2.boundingRect(mask)

    def make(kind: str) -> np.ndarray:
        if pixels is None or kind not in NEED_THE_PHOTO:
            return soft if kind == "soft" else (mask > 0) * np.min_scalar_type(label).type(label)
        if kind == "cutouts":  # The background is wiped, not just hidden: a cut-out that is shared must not carry it.
            return np.dstack([cv2.bitwise_and(pixels, pixels, mask=mask), mask])
        return pixels[top : top + height, left : left + width] if kind == "crops" else pictures.overlay(pixels, mask)

    files: dict[str, bytes | None] = {}
    for kind in sorted((NEED_THE_PHOTO | {"soft", "labels"}).intersection(kinds)):
        if width or kind not in TRAINING_EXPORTS:
            file = f"{kind}/{stem}.{'jpg' if kind == 'overlays' else 'png'}"
            tags = photo.tags if photo and kind in NEED_THE_PHOTO else {}
            files[file] = None if not photo and kind in NEED_THE_PHOTO else encode(make(kind), file[-4:], **tags)
    return files
