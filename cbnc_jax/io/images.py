"""Photos as people have them, to upright 8-bit sRGB."""

import contextlib
import functools
import importlib.util
import io
import math
import os
import stat
import struct
import warnings
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from jaxtyping import UInt8
from PIL import ExifTags, Image, ImageCms, ImageOps, UnidentifiedImageError

from cbnc_jax.errors import ImageError, UsageError, naming
from cbnc_jax.io.depth import as_uint8, deep_png, from_array, unusual_tiff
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
    """`pixels` may be smaller than `shape`, the height and width of the photo as displayed.

    `tags` are its `dpi` and its `icc_profile`, if it has them and that is not sRGB. `transparent` is the RGBA
    of a photo that has transparency and was read as it is stored.
    """

    pixels: UInt8[np.ndarray, "H W 3"]
    shape: tuple[int, int]
    tags: Mapping[str, Any] = {}
    transparent: UInt8[np.ndarray, "H W 4"] | None = None


def read_photo(
    source: ImageSource, max_pixels: int = MAX_PIXELS, background: str = "white", srgb: bool = True
) -> Photo:
    """Reads a path, encoded bytes, a PIL image or an array, reduced to about `max_pixels` if it is larger.

    Without `srgb`, the pixels are in the colours of the profile in `tags`.
    """
    with opened(source, max_pixels) as (image, shape):
        scale = min(1.0, math.sqrt(max_pixels / (shape[0] * shape[1])))
        size = math.ceil(scale * shape[0]), math.ceil(scale * shape[1])
        tags = {"dpi": tuple(map(float, image.info["dpi"]))} if min(image.info.get("dpi") or [0]) > 1 else {}
        profile = image.info.get("icc_profile")
        if image.mode.startswith("I"):  # Pillow would clip these to white.
            image = Image.fromarray(as_uint8(np.asarray(image)))
        mode = "CMYK" if image.mode == "CMYK" else "L" if image.mode in ("L", "LA", "1") else "RGB"
        transform = _to_srgb(profile, mode) if profile else None
        transparent = None
        if image.has_transparency_data:  # As a viewer shows it: colours under transparent pixels are not content.
            overlay, image = image.convert("RGBA"), Image.new("RGB", image.size, background)
            image.paste(overlay, mask=overlay)
            transparent = None if srgb else resize(np.asarray(overlay), size)
        mode = mode if transform else "RGB"
        pixels = resize(np.asarray(image if image.mode == mode else image.convert(mode)), size)
        if transform and (srgb or mode != "RGB"):
            pixels = np.asarray(transform.apply(Image.frombytes(mode, size[::-1], pixels.tobytes())))
    return Photo(pixels, shape, tags | ({"icc_profile": profile} if transform and mode == "RGB" else {}), transparent)


def read_small(path: Path, side: int) -> UInt8[np.ndarray, "H W 3"]:
    """No longer than `side`. An error names the file."""
    with naming(path):
        return at_most(read_photo(path, 2 * side**2).pixels, side)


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


@contextlib.contextmanager
def opened(source: ImageSource, max_pixels: int = MAX_PIXELS) -> Iterator[tuple[Image.Image, tuple[int, int]]]:
    """The image, upright, and its height and width. A JPEG may be decoded smaller, down to `max_pixels`.

    The size is checked before anything is decoded, and whatever a decoder raises becomes an `ImageError`.
    """
    try:
        if isinstance(source, str | os.PathLike | bytes):
            if not isinstance(source, bytes) and not stat.S_ISREG(Path(source).stat().st_mode):
                raise ImageError("not a regular file")  # Opening a pipe would wait for ever.
            with io.BytesIO(source) if isinstance(source, bytes) else Path(source).open("rb") as file:
                image, reduced_from = _decoded(file, max_pixels)
        else:  # The caller's own image stays as it is.
            image, reduced_from = source if isinstance(source, Image.Image) else from_array(np.asarray(source)), None
            image = _within_limit(image).copy()
        if image.mode in ("I", "F"):
            samples = np.asarray(image)
            image = from_array(
                samples.astype(np.uint16) if image.mode == "I" and not (samples >> 16).any() else samples
            )
        is_sideways = _make_upright(image)
        yield image, (reduced_from if is_sideways else reduced_from[::-1]) if reduced_from else image.size[::-1]
    except ImageError:
        raise
    except Image.DecompressionBombError as error:
        raise ImageError(f"larger than the limit of {MAX_PIXELS // 10**6} megapixels; scale it down") from error
    except UnidentifiedImageError as error:
        if "HEIF" not in _FORMATS and str(source)[-5:].lower() in HEIC_SUFFIXES:
            raise ImageError("HEIC photos need the `heic` extra: pip install pillow-heif") from error
        raise ImageError(f"empty, damaged or not an image; the formats read are {', '.join(_FORMATS)}") from error
    except Exception as error:  # Decoders raise many kinds of error on damaged files.
        raise ImageError(f"cannot be read: {getattr(error, 'strerror', None) or error}") from error


def _decoded(file: IO[bytes], max_pixels: int) -> tuple[Image.Image, tuple[int, int] | None]:
    """With the stored width and height, if it was decoded smaller."""
    start = file.read(26)
    file.seek(0)
    if start[:2] in (b"II", b"MM") and (tiff := unusual_tiff(file, MAX_PIXELS)):
        return tiff, None

    def decode(stream: IO[bytes], max_pixels: int) -> tuple[Image.Image, tuple[int, int] | None]:
        image = _within_limit(Image.open(stream, formats=_FORMATS))
        if image.format == "PNG" and start[24] == 16 and start[25]:  # The bit depth, and a colour type other than grey.
            return deep_png(image, stream), None
        stored, scale = image.size, min(1.0, math.sqrt(max_pixels / (image.width * image.height)))
        image.draft("RGB", (math.ceil(scale * image.width), math.ceil(scale * image.height)))
        is_reduced = image.size != stored
        image.load()
        return image, stored if is_reduced else None

    try:
        return decode(file, max_pixels)
    except OSError as error:
        if not (start.startswith(b"\xff\xd8") and "truncated" in str(error)):
            raise
        # A JPEG that lacks only its end marker is whole: what stands before that marker then changes no pixel.
        file.seek(0)
        content = file.read()
        ended, padded = (content + pad * 64 + b"\xff\xd9" for pad in (b"", b"\xaa"))
        if len({decode(io.BytesIO(mended), MAX_PIXELS)[0].tobytes() for mended in (ended, padded)}) > 1:
            raise
        return decode(io.BytesIO(ended), max_pixels)


def _within_limit(image: Image.Image) -> Image.Image:
    if image.width * image.height > MAX_PIXELS:
        raise Image.DecompressionBombError
    return image


def _make_upright(image: Image.Image) -> bool:
    """In place. Returns whether it lay on its side."""
    try:
        orientation = image.getexif().get(ExifTags.Base.Orientation)
    except SyntaxError, struct.error:  # Viewers show an image with broken EXIF as it is stored.
        return False
    for name in ("exif", "Raw profile type exif"):  # Pillow would write all tags anew, and fail on a mistyped one.
        image.info.pop(name, None)
    ImageOps.exif_transpose(image, in_place=True)
    return orientation in (5, 6, 7, 8)


@functools.lru_cache(maxsize=16)
def _to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """`None` if it would change nothing, or if the profile is broken or for another mode: viewers ignore those."""
    try:
        source, srgb = ImageCms.ImageCmsProfile(io.BytesIO(profile)), ImageCms.createProfile("sRGB")
        transform = ImageCms.buildTransform(source, srgb, mode, "RGB", flags=ImageCms.Flags.NOCACHE)
    except OSError, ImageCms.PyCMSError:
        return None
    probe = Image.frombytes(mode, (32, 32), np.random.default_rng(0).bytes(32 * 32 * len(mode)))
    change = np.asarray(transform.apply(probe), int) - np.asarray(probe.convert("RGB"))
    return transform if np.abs(change).mean() > 0.5 else None
