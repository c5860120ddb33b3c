"""Arrays of pixels: resized, and encoded as files."""

import io
from typing import Any

import cv2
import imagecodecs
import numpy as np
from jaxtyping import Bool, UInt8
from PIL import Image

from cbnc_jax.errors import ImageError

Pixels = UInt8[np.ndarray, "H W 3"]
Mask = Bool[np.ndarray, "H W"]

_FORMATS = {".jpg": "JPEG", ".webp": "WEBP", ".bmp": "BMP"}  # To look one up, Pillow imports every codec.
_PNG_HEADER = 33  # Bytes of the signature and the first chunk.


def resize(pixels: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Averages when shrinking, and is bicubic when enlarging."""
    if pixels.shape[:2] == shape:
        return pixels
    shrinking = pixels.shape[0] * pixels.shape[1] > shape[0] * shape[1]
    return cv2.resize(pixels, shape[::-1], interpolation=cv2.INTER_AREA if shrinking else cv2.INTER_CUBIC)


def fit_inside(pixels: np.ndarray, side: int) -> np.ndarray:
    scale = side / max(pixels.shape[:2])
    return resize(pixels, tuple(max(1, round(scale * length)) for length in pixels.shape[:2]))


def at_most(pixels: np.ndarray, side: int) -> np.ndarray:
    return fit_inside(pixels, min(side, max(pixels.shape[:2])))


def box_of(mask: np.ndarray) -> list[int] | None:
    """Left, top, right and bottom of what is set, the last two exclusive."""
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    return [left, top, left + width, top + height] if width else None


def look_of(pixels: Pixels) -> str:
    """A grey thumbnail of 8 x 8, as text. Retouching and saving again leave it much as it was."""
    step = max(1, min(pixels.shape[:2]) // 64)
    return resize(cv2.cvtColor(pixels[::step, ::step], cv2.COLOR_RGB2GRAY), (8, 8)).tobytes().hex()


def looks_alike(*looks: str) -> bool:
    """Whether two thumbnails are correlated, whatever their brightness and contrast."""
    one, other = ((grey := np.frombuffer(bytes.fromhex(look), np.uint8)) - grey.mean() for look in looks)
    return bool(one @ other > 0.95 * np.linalg.norm(one) * np.linalg.norm(other))


def encode(pixels: np.ndarray, suffix: str = ".png", **tags: Any) -> bytes:
    """Grey, RGB or RGBA pixels as the bytes of a file. `tags` are a photo's."""
    try:
        if suffix == ".png":
            return _png(pixels, tags)
        Image.fromarray(pixels).save(file := io.BytesIO(), _FORMATS[suffix], quality=88, method=1, **tags)
    except (OSError, ValueError, imagecodecs.PngError) as error:
        raise ImageError(f"{pixels.shape[1]} x {pixels.shape[0]} pixels cannot be saved as {suffix}") from error
    return file.getvalue()


def _png(pixels: np.ndarray, tags: dict[str, Any]) -> bytes:
    """imagecodecs is several times as fast as Pillow or OpenCV. It writes no tags, so Pillow lends their chunks."""
    by_row = imagecodecs.PNG.FILTER.UP if pixels.ndim == 3 else imagecodecs.PNG.FILTER.NONE
    png = bytes(imagecodecs.png_encode(np.ascontiguousarray(pixels), level=2, filter=by_row))
    if not tags:
        return png
    Image.fromarray(pixels[:1, :1]).save(file := io.BytesIO(), "PNG", **tags)
    tagged = file.getvalue()
    return png[:_PNG_HEADER] + tagged[_PNG_HEADER : tagged.rindex(b"IDAT") - 4] + png[_PNG_HEADER:]
