"""Masks as other tools save them, and as this one does."""

import posixpath
from pathlib import Path

import cv2
import numpy as np
from jaxtyping import Bool, Shaped, UInt8

from cbnc_jax.errors import ImageError, UsageError, naming
from cbnc_jax.io.collection import Collection, list_images, output_stems
from cbnc_jax.io.images import read_mask
from cbnc_jax.io.pixels import resize
from cbnc_jax.store.manifest import output_manifest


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


def counterparts(collection: Collection, folder: Path, kind: str) -> dict[str, Path]:
    """For `a/b.jpg`, that is `a/b` with any suffix, or `a/b.jpg.png`. An output folder holds them under `kind`."""
    if output_manifest(folder) or ((folder / kind).is_dir() and kind not in collection.groups):
        folder /= kind
    files: dict[str, str] = {}
    for name in list_images(folder):
        stem, suffix = posixpath.splitext(name)
        if stem not in files or suffix.lower() == ".png":  # Some sets keep each photo beside its mask.
            files[stem] = name
    stems = output_stems(path for path in collection.paths if path not in files)
    names = {path: files.get(stems.get(path, path)) for path in collection.paths}
    if not any(names.values()):
        example = posixpath.splitext(collection.paths[0])[0]
        raise UsageError(f"{folder}: holds the {kind} of none of the photos; they need names such as {example}.png")
    return {path: folder / name for path, name in names.items() if name}
