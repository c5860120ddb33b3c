"""Arrays of pixels: resized, and encoded as files."""

import io
from typing import Any

import cv2
import numpy as np
from jaxtyping import Bool, UInt8
from PIL import Image

from cbnc_jax.errors import ImageError

Pixels = UInt8[np.ndarray, "H W 3"]
Mask = Bool[np.ndarray, "H W"]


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
    """Grey, RGB or RGBA pixels as the bytes of a file. OpenCV is faster, and cannot write a photo's `tags`."""
    if tags or suffix == ".webp":
        kind, quick = Image.registered_extensions()[suffix], {"compress_level": 1, "method": 1}
        Image.fromarray(pixels).save(file := io.BytesIO(), kind, quality=88, **quick, **tags)
        return file.getvalue()
    if pixels.ndim == 3:
        pixels = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR if pixels.shape[2] == 3 else cv2.COLOR_RGBA2BGRA)
    options = [cv2.IMWRITE_JPEG_QUALITY, 88] if suffix == ".jpg" else []
    is_encoded, encoded = cv2.imencode(suffix, pixels, options)
    if not is_encoded:
        raise ImageError(f"{pixels.shape[1]} x {pixels.shape[0]} pixels cannot be saved as {suffix}")
    return encoded.tobytes()
