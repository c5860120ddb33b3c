"""Masks as other tools save them, and as this one does."""

import posixpath
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Bool, Shaped, UInt8
from PIL import Image

from cbnc_jax.errors import ImageError, UsageError, naming
from cbnc_jax.io.collection import Collection, list_images, output_stems
from cbnc_jax.io.depth import as_uint8
from cbnc_jax.io.images import opened
from cbnc_jax.io.pixels import resize
from cbnc_jax.store.journal import Journal
from cbnc_jax.store.manifest import PRIVATE, output_manifest

Grey = UInt8[np.ndarray, "H W"]

_VOID = (224, 224, 192)  # Colour 255 of PASCAL VOC's palette, which DAVIS and labelme use too.
_MOST_LABELS, _HIGHEST_CLASS = 200, 31


class Annotation(NamedTuple):
    """`grey` is 255 on every label, or else the file's own shades. `void` is where the file does not say."""

    grey: Grey
    void: Bool[np.ndarray, "H W"] | None = None

    @property
    def binary(self) -> Bool[np.ndarray, "H W"]:
        return self.grey > 127


def read_mask(path: Path, soft: bool = False) -> Annotation:
    """Shades, labels or colours on black, or whatever is not transparent. Only a `soft` mask may be faint all over."""
    with naming(path), opened(path) as (image, _):
        if image.mode.startswith("I"):
            values = np.asarray(image)
            levels = np.flatnonzero(np.bincount(values.ravel(), minlength=2)[1:]) + 1
            ranks = np.searchsorted(levels, values, "right").astype(np.uint8)
            is_ranked = values.max() > 255 and len(levels) <= _MOST_LABELS and _has_labels(ranks)
            mask = _of_greys(ranks if is_ranked else as_uint8(values))
        elif image.mode in ("L", "1") and not image.has_transparency_data:
            mask = _of_greys(np.asarray(image if image.mode == "L" else image.convert("L")))
        else:
            mask = _of_colours(image)
        if not soft and 0 < mask.grey.max() < 128:
            raise ImageError("has faint shades, or labels with no background of 0; save the object as white on black")
        return mask


def read_binary_mask(path: Path) -> Bool[np.ndarray, "H W"]:
    return read_mask(path).binary


def read_small_mask(path: Path, shape: tuple[int, ...]) -> UInt8[np.ndarray, "H W"]:
    """Zeros and ones."""
    return resize(read_binary_mask(path).view(np.uint8), shape[:2])


def list_masks(folder: Path) -> list[str]:
    """Leaves out what an output folder keeps for a photo that failed: it may be of an earlier photo of that name."""
    journal = Journal(folder.parent / PRIVATE, 0)
    failed = (record for name in journal if "error" in (record := journal[name]).facts)
    stale = {record.facts.get("stem") for record in failed if not record.facts.get("out_of_reach")}
    return [name for name in list_images(folder) if posixpath.splitext(name)[0] not in stale]


def counterparts(collection: Collection, folder: Path, kind: str) -> dict[str, Path]:
    """For `a/b.jpg`, that is `a/b` with any suffix, or `a/b.jpg.png`. An output folder holds them under `kind`."""
    if output_manifest(folder) or ((folder / kind).is_dir() and kind not in collection.groups):
        folder /= kind
    files: dict[str, str] = {}
    for name in list_masks(folder):
        stem, suffix = posixpath.splitext(name)
        if stem not in files or suffix.lower() == ".png":  # Some sets keep each photo beside its mask.
            files[stem] = name
    stems = output_stems(path for path in collection.paths if path not in files)
    names = {path: files.get(stems.get(path, path)) for path in collection.paths}
    if not any(names.values()):
        example = posixpath.splitext(collection.paths[0])[0]
        raise UsageError(f"{folder}: holds the {kind} of none of the photos; they need names such as {example}.png")
    return {path: folder / name for path, name in names.items() if name}


def enlarged_mask(mask: Shaped[np.ndarray, "h w"], shape: tuple[int, ...]) -> UInt8[np.ndarray, "H W"]:
    """From values of 0 to 1, to 0 or 255 with a smooth outline."""
    grey = resize(cv2.convertScaleAbs(mask.astype(np.float32), alpha=255), shape)
    return cv2.threshold(grey, 127, 255, cv2.THRESH_BINARY)[1]


def _of_greys(grey: Grey) -> Annotation:
    if not _has_labels(grey):
        return Annotation(grey)
    white = grey == 255
    if white.any() and grey.max(where=~white, initial=0) <= _HIGHEST_CLASS:  # VOC's numbers, saved without a palette.
        return Annotation(_above(grey, 0) * ~white, white)
    return Annotation(_above(grey, 0))


def _of_colours(image: Image.Image) -> Annotation:
    pixels = np.asarray(
        image if image.mode in ("RGB", "RGBA") else image.convert("RGBA" if image.has_transparency_data else "RGB")
    )
    red, green, blue, *alpha = cv2.split(pixels)
    strong, weak = cv2.max(cv2.max(red, green), blue), cv2.min(cv2.min(red, green), blue)
    is_clear = bool(alpha) and alpha[0].min() < 128
    if is_clear and image.mode != "P":
        opaque = alpha[0] == 255
        black, white = opaque & (strong == 0), opaque & (weak == 255)
        is_framed = np.concatenate([black[0], black[-1], black[:, 0], black[:, -1]]).mean() > 0.5
        # A cut-out's colours mean nothing. A mask on black may have had parts erased.
        if not (is_framed or (black.any() and white.any() and (black | white).sum() > 0.9 * opaque.sum())):
            return _of_greys(alpha[0])
        strong = cv2.min(strong, alpha[0])
        if not strong.any():
            raise ImageError("is black with transparent parts, and either may be the object; save it as white on black")
    elif is_clear:
        strong, weak = alpha[0], alpha[0]
    void = cv2.inRange(pixels, (*_VOID, 0), (*_VOID, 255)) if image.mode == "P" or not is_clear else None
    if not is_clear and cv2.subtract(strong, weak).max() > 16:
        strong = _painted(image, strong)
    if void is None or not void.any():
        return _of_greys(strong)
    return Annotation(_of_greys(strong).grey & ~void, void > 0)


def _painted(image: Image.Image, strong: Grey) -> Grey:
    """Every colour is a label. The rim that JPEG or a soft brush leaves round one is not."""
    is_exact = image.getcolors(8) is not None or _has_labels(strong)
    mask = _above(strong, 0 if is_exact else min(63, int(strong.max()) // 2))
    is_plain = is_exact or 2 * cv2.countNonZero(_is_flat(strong, 3) & mask) > cv2.countNonZero(mask)
    if not is_plain or (not is_exact and cv2.mean(strong, ~mask)[0] > 8):
        raise ImageError("is a picture, not a mask; save the object as white on black, or on transparency")
    has_black = image.mode == "P" and not any((image.getpalette() or [])[:3]) and is_exact
    if mask.all() and not has_black and image.getcolors(1) is None:
        raise ImageError("has no black background, so the object is ambiguous; save it as white on black")
    return mask


def _has_labels(grey: Grey) -> bool:
    """A label fills an area, and borders on black or white. The shades of a ramp or a soft rim do only one of these."""

    def counts(where: Grey | None) -> np.ndarray:
        return cv2.calcHist([grey], [0], where, [256], [0, 256]).ravel()[1:255]

    between = cv2.inRange(grey, 1, 254)
    if not cv2.countNonZero(between) or grey.min() or np.count_nonzero(np.bincount(grey[::16].ravel())) > _MOST_LABELS:
        return False
    sizes, rims = counts(None), counts(cv2.dilate(~between, np.ones((3, 3), np.uint8)))
    is_label = (rims > 0) & (4 * counts(_is_flat(grey)) >= sizes)
    return bool(is_label[sizes > 0].mean() >= 0.5 or (np.count_nonzero(sizes) == 1 and grey.max() < 255))


def _is_flat(grey: Grey, noise: int = 0) -> Grey:
    return ~_above(cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, np.ones((2, 2), np.uint8)), noise)


def _above(grey: Grey, level: int) -> Grey:
    return cv2.threshold(grey, level, 255, cv2.THRESH_BINARY)[1]
