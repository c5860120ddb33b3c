"""Masks as other tools save them."""

from pathlib import Path

import numpy as np
from jaxtyping import Bool, UInt8

from cbnc_jax.errors import ImageError
from cbnc_jax.io.images import read_mask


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


def _read(path: Path) -> UInt8[np.ndarray, "H W"]:
    try:
        return read_mask(path)
    except ImageError as error:
        raise ImageError(f"{path}: {error}") from error
