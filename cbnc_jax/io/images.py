"""Photos as people have them, to upright 8-bit RGB."""

import contextlib
import importlib.util
import io
import math
import os
import stat
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import UInt8
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from cbnc_jax.errors import ImageError, UsageError, naming
from cbnc_jax.io.pixels import at_most, resize

ImageSource = str | os.PathLike | bytes | Image.Image | np.ndarray

MAX_PIXELS = 150_000_000
HEIC_SUFFIXES = frozenset({".heic", ".heif"})
SUFFIXES = HEIC_SUFFIXES | {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif", ".avif"}

# Named, so that a file cannot choose a decoder that runs another program, as EPS does.
_FORMATS = ["JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "AVIF"]
if importlib.util.find_spec("pillow_heif"):
    import pillow_heif

    pillow_heif.register_heif_opener()
    _FORMATS.append("HEIF")

# MAX_PIXELS is the limit here; Pillow would warn well below it.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class Photo(NamedTuple):
    """`pixels` may be smaller than `shape`, the height and width of the photo as displayed."""

    pixels: UInt8[np.ndarray, "H W 3"]
    shape: tuple[int, int]


def read_photo(source: ImageSource, max_pixels: int = MAX_PIXELS, background: str = "white") -> Photo:
    """Reads a path, encoded bytes, a PIL image or an array, reduced to about `max_pixels` if it is larger."""
    with _opened(source) as image:
        scale = min(1.0, math.sqrt(max_pixels / (image.width * image.height)))
        stored = image.size
        is_ours = image is not source  # The caller's own image stays as it is.
        if is_ours:
            image.draft("RGB", (math.ceil(scale * image.width), math.ceil(scale * image.height)))
        drafted = image.size != stored
        sideways = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        if is_ours:
            ImageOps.exif_transpose(image, in_place=True)
        pixels = _as_rgb(image if is_ours else ImageOps.exif_transpose(image), background)
    height, width = (stored if sideways else stored[::-1]) if drafted else pixels.shape[:2]
    return Photo(resize(pixels, (math.ceil(scale * height), math.ceil(scale * width))), (height, width))


def read_small(path: Path, side: int) -> UInt8[np.ndarray, "H W 3"]:
    """No longer than `side`. An error names the file."""
    with naming(path):
        return at_most(read_photo(path, 2 * side**2).pixels, side)


def read_mask(source: ImageSource) -> UInt8[np.ndarray, "H W"]:
    """Reads a binary or grey mask. What is transparent is background."""
    with _opened(source) as image:
        if image.mode == "L" and not image.has_transparency_data:
            return np.asarray(image)
        if image.mode.startswith("I") and (labels := np.asarray(image)).max() <= 255:
            return labels.astype(np.uint8)
        return cv2.cvtColor(_as_rgb(image, "black"), cv2.COLOR_RGB2GRAY)


def several(images: Iterable[ImageSource]) -> Iterable[ImageSource]:
    """Refuses one image where several are wanted: a path or an array can be iterated too, by letter or by row."""
    shape: tuple[int, ...] = getattr(images, "shape", ())
    is_one_array = len(shape) == 2 or (len(shape) == 3 and shape[-1] <= 4)
    if is_one_array or isinstance(images, str | os.PathLike | bytes | Image.Image):
        raise UsageError("expected several photos, such as `[photo]` or `sorted(folder.glob('*.jpg'))`")
    return images


def require_readable(root: Path, paths: Iterable[str], count: int) -> None:
    """Reads only until that many have been."""
    for path in paths:
        with contextlib.suppress(ImageError):
            read_photo(root / path, 1)
            if not (count := count - 1):
                return
    raise UsageError(f"{root}: holds too few images that can be read; add {count} or more")


def _lacks_decoder(path: Path) -> bool:
    return path.suffix.lower() in HEIC_SUFFIXES and "HEIF" not in _FORMATS


@contextlib.contextmanager
def _opened(source: ImageSource) -> Iterator[Image.Image]:
    """Checks the size before anything is decoded, and turns whatever the decoder raises into an `ImageError`."""
    too_large = f"larger than the limit of {MAX_PIXELS // 10**6} megapixels; scale it down"
    try:
        with contextlib.ExitStack() as stack:
            if isinstance(source, Image.Image):
                image = source
            elif isinstance(source, str | os.PathLike | bytes):
                if not isinstance(source, bytes) and not stat.S_ISREG(Path(source).stat().st_mode):
                    raise ImageError("not a regular file")  # Opening a pipe would wait for ever.
                file = io.BytesIO(source) if isinstance(source, bytes) else source
                image = stack.enter_context(Image.open(file, formats=_FORMATS))
            else:
                image = _from_array(np.asarray(source))
            if image.width * image.height > MAX_PIXELS:
                raise ImageError(too_large)
            yield image
    except ImageError:
        raise
    except Image.DecompressionBombError as error:
        raise ImageError(too_large) from error
    except UnidentifiedImageError as error:
        if isinstance(source, str | os.PathLike) and _lacks_decoder(Path(source)):
            raise ImageError("HEIC photos need the `heic` extra: pip install pillow-heif") from error
        raise ImageError(f"empty, damaged or not an image; the formats read are {', '.join(_FORMATS)}") from error
    except Exception as error:  # Decoders raise many kinds of error on damaged files.
        raise ImageError(f"cannot be read: {getattr(error, 'strerror', None) or error}") from error


def _from_array(array: np.ndarray) -> Image.Image:
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    if not array.size or not (array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (3, 4))):
        raise ImageError(f"an array of shape {array.shape} is not an image; pass [height, width, 3]")
    return Image.fromarray(_as_uint8(array))


def _as_uint8(array: np.ndarray) -> np.ndarray:
    if array.dtype == np.uint8:
        return array
    if array.dtype.kind == "u" and array.dtype.itemsize == 2:
        return cv2.convertScaleAbs(array.astype(np.uint16), alpha=1 / 257)
    if array.dtype.kind in "fb" and array.min() >= 0 and array.max() <= 1:
        return np.rint(array * np.float32(255)).astype(np.uint8)
    raise ImageError(
        f"{array.dtype} pixels from {array.min()} to {array.max()} have no clear scale; "
        "use uint8, uint16, or floats from 0 to 1"
    )


def _as_rgb(image: Image.Image, background: str) -> UInt8[np.ndarray, "H W 3"]:
    if image.mode.startswith(("I", "F")):  # Pillow would clip these to white.
        image = Image.fromarray(_as_uint8(np.asarray(image)))
    if image.has_transparency_data:  # As a viewer shows it: colours hidden under transparent pixels are not content.
        overlay, image = image.convert("RGBA"), Image.new("RGB", image.size, background)
        image.paste(overlay, mask=overlay)
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
