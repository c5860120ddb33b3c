"""Samples of more than 8 bits, which Pillow clips, truncates or cannot read."""

from typing import IO

import cv2
import numpy as np
from PIL import ExifTags, Image

from cbnc_jax.errors import ImageError
from cbnc_jax.imports import LATE_IMPORT


def from_array(array: np.ndarray) -> Image.Image:
    """One channel of 16 bits stays as it is, since it may hold labels."""
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    if not array.size or not (array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (3, 4))):
        raise ImageError(f"an array of shape {array.shape} is not an image; pass [height, width, 3]")
    return Image.fromarray(array if array.ndim == 2 and array.dtype == np.uint16 else as_uint8(array))


def as_uint8(array: np.ndarray) -> np.ndarray:
    """Cameras store 10, 12 or 14 bits in 16, so the brightest sample says which scale is meant."""
    if array.dtype == np.uint8:
        return array
    if array.ndim == 3 and array.shape[2] in (2, 4) and array.itemsize == 2:  # Alpha may have a scale of its own.
        return np.dstack([as_uint8(array[..., :-1]), as_uint8(array[..., -1])])
    if array.dtype.kind == "u" and array.itemsize == 2:
        bits = max(8, int(array.max()).bit_length())
        return cv2.convertScaleAbs(array.astype(np.uint16), alpha=255 / (2 ** (bits + bits % 2) - 1)).reshape(
            array.shape
        )
    if array.dtype.kind in "fb" and array.min() >= 0 and array.max() <= 1:
        return np.rint(array * np.float32(255)).astype(np.uint8)
    found = f"{array.dtype} pixels from {array.min():g} to {array.max():g}"
    raise ImageError(f"{found} have no clear scale; use uint8, uint16, or floats from 0 to 1")


def deep_png(image: Image.Image, file: IO[bytes]) -> Image.Image:
    with LATE_IMPORT:
        import imagecodecs

    file.seek(0)
    deep = Image.fromarray(as_uint8(imagecodecs.png_decode(file.read())))
    deep.info = {name: value for name, value in image.info.items() if name != "transparency"}
    return deep


def unusual_tiff(file: IO[bytes], most_pixels: int) -> Image.Image | None:
    """`None` for a TIFF that Pillow reads as it should."""
    with LATE_IMPORT:
        import tifffile

    with tifffile.TiffFile(file) as tiff:
        page = tiff.pages.first
        kind, bands = tifffile.PHOTOMETRIC(page.photometric).name, page.samplesperpixel
        colours = {"MINISBLACK": 1, "MINISWHITE": 1, "PALETTE": 1, "RGB": 3, "SEPARATED": 4}.get(kind)
        has_alpha = tuple(page.extrasamples[:1]) in ((1,), (2,)) or (kind, bands, page.extrasamples) == ("RGB", 4, ())
        if page.dtype in (np.uint8, bool) and (bands == colours or kind in ("YCBCR", "CIELAB")):
            return None
        if page.size > most_pixels * bands:
            raise Image.DecompressionBombError
        if colours is None or (colours == 1 and bands > 1 + has_alpha):
            raise ImageError(f"a TIFF of {bands} {kind} bands is not a photo as displayed; export it as RGB or grey")
        samples = page.asarray(squeeze=False)[:, 0].transpose(1, 2, 0, 3).reshape(*page.shaped[2:4], bands)
        if samples.dtype.kind in "iu" and samples.dtype != np.uint8 and 0 <= samples.min() <= samples.max() < 2**16:
            samples = samples.astype(np.uint16)
        colour, alpha = samples[..., :colours], [as_uint8(samples[..., colours])] if has_alpha else []
        if kind == "MINISBLACK" and not alpha:
            image = from_array(colour)
        else:
            colour = as_uint8(np.transpose(np.asarray(page.colormap))[colour[..., 0]] if kind == "PALETTE" else colour)
            mode = {1: "L", 3: "RGB", 4: "CMYK"}[colour.shape[2]]
            alpha = [] if mode == "CMYK" else alpha
            pixels = np.dstack([~colour if kind == "MINISWHITE" else colour, *alpha]).tobytes()
            image = Image.frombytes(
                mode + ("a" if page.extrasamples[:1] == (1,) else "A") * len(alpha), colour.shape[1::-1], pixels
            )
            image = image.convert(image.mode.upper())
        image.getexif()[ExifTags.Base.Orientation] = int(page.tags.valueof("Orientation", 1))
        image.info["icc_profile"] = page.iccprofile
        if page.resolutionunit != tifffile.RESUNIT.NONE:
            image.info["dpi"] = page.get_resolution("inch")
        return image
