"""Masks as other tools save them, and as this one does."""

import posixpath
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Bool, Int, Shaped, UInt8
from PIL import Image

from cbnc_jax.errors import ImageError, UsageError, naming
from cbnc_jax.io.collection import Collection, list_images, output_stems
from cbnc_jax.io.depth import as_uint8
from cbnc_jax.io.images import opened
from cbnc_jax.io.pixels import resize
from cbnc_jax.store.journal import Journal
from cbnc_jax.store.manifest import PRIVATE, output_manifest

Grey = UInt8[np.ndarray, "H W"]
Labels = Int[np.ndarray, "H W"]  # 0 for the background, then 1, 2, and so on.

_VOID = (224, 224, 192)  # Colour 255 of PASCAL VOC's palette, which DAVIS and labelme use too.
_MOST_LABELS, _HIGHEST_CLASS = 200, 31
_TINT = 16  # Channels that differ by no more are a grey.


class Annotation(NamedTuple):
    """`grey` is 255 on every label, or else the file's own shades. `void` is where the file does not say."""

    grey: Grey
    void: Bool[np.ndarray, "H W"] | None = None

    @property
    def binary(self) -> Bool[np.ndarray, "H W"]:
        return self.grey > 127


def read_mask(path: Path | bytes, soft: bool = False) -> Annotation:
    """Shades, labels or colours on black, or whatever is not transparent. Only a `soft` mask may be faint all over."""
    with naming("the mask" if isinstance(path, bytes) else path), opened(path) as (image, _):
        if image.mode.startswith("I"):
            values = np.asarray(image)
            levels = np.flatnonzero(np.bincount(values.ravel(), minlength=2)[1:]) + 1
            ranks = np.searchsorted(levels, values, "right").astype(np.uint8)
            is_ranked = values.max() > 255 and len(levels) <= _MOST_LABELS and _has_labels(ranks)
            mask = _of_greys(ranks if is_ranked else as_uint8(values))
        elif image.mode in ("L", "1") and not image.has_transparency_data:
            mask = _of_greys(np.asarray(image if image.mode == "L" else image.convert("L")))
        else:
            mask = _of_palette(image) if image.mode == "P" else _of_colours(image)
        if not soft and 0 < mask.grey.max() < 128:
            raise ImageError("has faint shades, or labels with no background of 0; save the object as white on black")
        return mask


def read_binary_mask(path: Path | bytes) -> Bool[np.ndarray, "H W"]:
    return read_mask(path).binary


def read_instances(path: Path) -> Labels:
    """Each number or colour is an object, but for black, what is transparent, and VOC's void."""
    with naming(path), opened(path) as (image, _):
        if image.mode == "L" or image.mode.startswith("I"):
            return np.asarray(image)
        pixels = np.asarray(image.convert("RGBA"))
    codes = pixels.view("<u4")[..., 0] & 0xFFFFFF
    codes *= (pixels[..., 3] > 127) & (codes != int.from_bytes(_VOID, "little"))
    return np.searchsorted(np.union1d(codes, [0]), codes)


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
    top, filled = int(grey.max()), cv2.countNonZero(grey)
    if filled < grey.size and cv2.sumElems(grey)[0] == top * filled:  # One shade on black, as most masks are.
        return Annotation(grey if top == 255 else _above(grey, 0))
    if not _has_labels(grey):
        return Annotation(grey)
    white = grey == 255
    if top == 255 and (grey + np.uint8(1)).max() <= _HIGHEST_CLASS + 1:  # VOC's numbers, saved without a palette.
        return Annotation(_above(grey, 0) * ~white, white)
    return Annotation(_above(grey, 0))


def _of_colours(image: Image.Image) -> Annotation:
    mode = "RGBA" if image.has_transparency_data else "RGB"
    pixels = np.asarray(image if image.mode == mode else image.convert(mode))
    if mode == "RGB":  # Most are grey, and then each channel has the energy of the luma.
        luma = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
        if cv2.norm(pixels, cv2.NORM_L2SQR) == 3 * cv2.norm(luma, cv2.NORM_L2SQR):
            return _of_greys(luma)
    red, green, blue, *alpha = cv2.split(pixels)
    strong = cv2.max(cv2.max(red, green), blue)
    if alpha and alpha[0].min() < 128:
        opaque = alpha[0] == 255
        black, white = opaque & (strong == 0), opaque & (red & green & blue == 255)
        is_framed = np.concatenate([black[0], black[-1], black[:, 0], black[:, -1]]).mean() > 0.5
        # A cut-out's colours mean nothing. A mask on black may have had parts erased.
        if not (is_framed or (black.any() and white.any() and (black | white).sum() > 0.9 * opaque.sum())):
            return _of_greys(alpha[0])
        strong = cv2.min(strong, alpha[0])
        if not strong.any():
            raise ImageError("is black with transparent parts, and either may be the object; save it as white on black")
        return _of_greys(strong)
    if max(cv2.norm(strong, channel, cv2.NORM_INF) for channel in (red, green, blue)) <= _TINT:
        return _of_greys(strong)
    void = (red == _VOID[0]) & (green == _VOID[1]) & (blue == _VOID[2])
    return _with_void(_painted(image, strong), void)


def _of_palette(image: Image.Image) -> Annotation:
    swatch = image.crop((0, 0, 256, 1))
    swatch.frombytes(bytes(range(256)))
    indices, colours = np.asarray(image), np.asarray(swatch.convert("RGBA"))[0]
    used, is_void = colours[: int(indices.max()) + 1], (colours[:, :3] == _VOID).all(1)
    is_clear = used[:, 3].min() < 128
    grey = cv2.LUT(indices, colours[:, 3].copy() if is_clear else colours[:, :3].max(1))
    if not is_clear and np.ptp(used[:, :3], axis=1).max() > _TINT:
        grey = _painted(image, grey)
    void = cv2.LUT(indices, is_void.view(np.uint8)).view(bool) if is_void[: len(used)].any() else None
    return _with_void(grey, void)


def _with_void(grey: Grey, void: Bool[np.ndarray, "H W"] | None) -> Annotation:
    return _of_greys(grey) if void is None or not void.any() else Annotation(_of_greys(grey).grey * ~void, void)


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

    def counts(shades: Grey, where: Grey | None = None) -> np.ndarray:
        return cv2.calcHist([shades], [0], where, [256], [0, 256]).ravel()[1:255]

    # Pairs of rows are enough to see that most shades fill no area, which is quicker than to see that they do.
    starts = np.arange(0, len(grey) - 1, max(2, len(grey) // 32))
    above, below = grey[starts], grey[starts + 1]
    if starts.size and np.count_nonzero(seen := counts(above)) > 8:
        flat = counts(
            above, cv2.compare(above, below, cv2.CMP_EQ) & _is_flat(above.reshape(1, -1)).reshape(above.shape)
        )
        if np.count_nonzero(seen) > _MOST_LABELS or (4 * flat >= seen)[seen > 0].mean() < 0.25:
            return False
    if grey.min() or not (sizes := counts(grey)).any():
        return False
    rims = counts(grey, cv2.dilate(~cv2.inRange(grey, 1, 254), np.ones((3, 3), np.uint8)))
    is_label = (rims > 0) & (4 * counts(grey, _is_flat(grey)) >= sizes)
    return bool(is_label[sizes > 0].mean() >= 0.5)


def _is_flat(grey: Grey, noise: int = 0) -> Grey:
    return ~_above(cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, np.ones((2, 2), np.uint8)), noise)


def _above(grey: Grey, level: int) -> Grey:
    return cv2.threshold(grey, level, 255, cv2.THRESH_BINARY)[1]
