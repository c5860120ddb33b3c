"""Benchmark folders: where the photos and true masks are, and which prediction belongs to which."""

from pathlib import Path, PurePosixPath

import numpy as np
from jaxtyping import Bool, UInt8

from cbnc_jax.errors import CbncError, ImageError, UsageError
from cbnc_jax.io.folders import list_images
from cbnc_jax.io.images import read_mask

# In any case of letters. CoCA has image/ and binary/; CoSOD3k and CoSal2015 have Image/ and GroundTruth/.
IMAGE_FOLDERS = ("image", "images", "img")
TRUTH_FOLDERS = ("gt", "gts", "binary", "groundtruth")


def subfolder(root: Path, names: tuple[str, ...]) -> Path:
    """The child of `root` with one of these names, or else `root` itself."""
    return next((child for child in sorted(root.glob("*/")) if child.name.lower() in names), root)


def pair_masks(masks: Path, truth: Path) -> dict[str, list[tuple[Path, Path]]]:
    """For each class, its (prediction, truth) pairs. Every true mask needs a prediction."""
    masks, truth = subfolder(masks, ("masks",)), subfolder(truth, TRUTH_FOLDERS)
    predictions = _by_stem(masks)
    classes: dict[str, list[tuple[Path, Path]]] = {}
    missing = []
    for stem, path in _by_stem(truth).items():
        if stem in predictions:
            classes.setdefault(str(stem.parent), []).append((predictions[stem], path))
        else:
            missing.append(stem)
    if missing:
        raise CbncError(
            f"{masks / missing[0]}.png: no such prediction ({len(missing)} missing in all); "
            f"every mask in {truth} needs one of the same name"
        )
    return classes


def read_prediction(path: Path) -> UInt8[np.ndarray, "H W"]:
    """Binary or grey. A mask saved as zeros and ones is read as black and white."""
    mask = _read(path)
    return mask * np.uint8(255) if mask.max() == 1 else mask


def read_truth(path: Path) -> Bool[np.ndarray, "H W"]:
    """White on black, or any one label value or palette colour on black."""
    mask = _read(path)
    brightest = mask.max()
    if brightest > 127:
        return mask > 127
    if np.any((mask > 0) & (mask < brightest)):
        raise CbncError(f"{path}: holds several labels, so the object is ambiguous; save it as white on black")
    return mask > 0


def _read(path: Path) -> UInt8[np.ndarray, "H W"]:
    try:
        return read_mask(path)
    except ImageError as error:
        raise CbncError(f"{path}: {error}") from error


def _by_stem(root: Path) -> dict[PurePosixPath, Path]:
    found: dict[PurePosixPath, Path] = {}
    for name in list_images(root):
        stem = PurePosixPath(name).with_suffix("")
        if stem in found:
            raise UsageError(f"{root / name}: {found[stem].name} has the same stem; keep one mask for each photo")
        found[stem] = root / name
    return found
