"""Masks as other tools save them, and as this one does."""

from pathlib import Path

import cv2
import numpy as np
from jaxtyping import Bool, Shaped, UInt8

from cbnc_jax.errors import ImageError, naming
from cbnc_jax.io.images import read_mask
from cbnc_jax.io.pixels import resize


def read_grey_mask(path: Path) -> UInt8[np.ndarray, "H W"]:
    """Binary or grey. A mask saved as zeros and ones is read as black and white."""
    mask = _read(path)
    return mask * np.uint8(255) if mask.max() == 1 else mask


def read_binary_mask(path: Path) -> Bool[np.ndarray, "H W"]:
    """White on black, or any one label value or palette colour on black."""
    mask = _read(path)
    brightest = mask.max()
    if brightest > 127:
        return mask > 127
    if np.any((mask > 0) & (mask < brightest)):
        raise ImageError(f"{path}: holds several labels, so the object is ambiguous; save it as white on black")
    return mask > 0


def read_small_mask(path: Path, shape: tuple[int, ...]) -> UInt8[np.ndarray, "H W"]:
    """Zeros and ones."""
    return resize(read_binary_mask(path).view(np.uint8), shape[:2])


def enlarged_mask(mask: Shaped[np.ndarray, "h w"], shape: tuple[int, ...]) -> UInt8[np.ndarray, "H W"]:
    """From values of 0 to 1, to 0 or 255 with a smooth outline."""
    grey = resize(cv2.convertScaleAbs(mask.astype(np.float32), alpha=255), shape)
    return cv2.threshold(grey, 127, 255, cv2.THRESH_BINARY)[1]


def _read(path: Path) -> UInt8[np.ndarray, "H W"]:
    with naming(path):
        return read_mask(path)
