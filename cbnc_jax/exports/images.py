"""The exports that make an image of each photo."""

from collections.abc import Collection

import cv2
import numpy as np
from jaxtyping import UInt8

from cbnc_jax.exports import TRAINING_EXPORTS
from cbnc_jax.io.pixels import Pixels, encode
from cbnc_jax.report import pictures

NEED_THE_PHOTO = frozenset({"cutouts", "crops", "overlays"})

Grey = UInt8[np.ndarray, "H W"]


def export_images(
    kinds: Collection[str], stem: str, mask: Grey, soft: Grey, pixels: Pixels | None, label: int
) -> dict[str, bytes | None]:
    """By path. `mask` is 0 or 255. Without `pixels`, those that need the photo are `None`."""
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
            files[file] = None if pixels is None and kind in NEED_THE_PHOTO else encode(make(kind), file[-4:])
    return files
