"""Made-up data for the demo: coloured shapes on textured ground as photos, and wobbly outlines as sketches."""

import cv2
import numpy as np
from jaxtyping import Float, UInt8
from skimage import data

from cbnc_jax.io.pixels import encode

_SIDE, _PHOTOS, _SKETCHES = 192, 16, 10
_ANGLES = np.linspace(0, 2 * np.pi, 240, endpoint=False)

# The distance of each outline from its centre, by angle.
_RADII = {
    "disc": np.ones_like(_ANGLES),
    "flower": 0.75 + 0.25 * np.cos(6 * _ANGLES),
    "square": 0.8 / np.maximum(np.abs(np.cos(_ANGLES)), np.abs(np.sin(_ANGLES))),
    "triangle": 0.55 / np.cos((_ANGLES + np.pi / 2) % (2 * np.pi / 3) - np.pi / 3),
}


def demo_files() -> dict[str, bytes]:
    """The same every time, under demo/photo and demo/sketch."""
    rng, grounds = np.random.default_rng(0), [data.grass(), data.gravel(), data.brick()]
    files = {}
    for name, radii in _RADII.items():
        for number in range(_PHOTOS):
            files[f"demo/photo/{name}/{number}.png"] = encode(_photo(radii, grounds[number % len(grounds)], rng))
        for number in range(_SKETCHES):
            page = np.full((_SIDE, _SIDE), 255, np.uint8)
            cv2.polylines(page, [_outline(radii, 0.03, rng)], True, (0,), int(rng.integers(1, 5)), cv2.LINE_AA)
            files[f"demo/sketch/{name}/{number}.png"] = encode(page)
    return files


def _photo(radii: Float[np.ndarray, " n"], ground: np.ndarray, rng: np.random.Generator) -> UInt8[np.ndarray, "H W 3"]:
    top, left = rng.integers(len(ground) - _SIDE, size=2)
    pixels = (ground[top : top + _SIDE, left : left + _SIDE, None] * rng.uniform(0.4, 0.7, 3)).astype(np.uint8)
    colour = rng.permutation([250, int(rng.integers(120, 220)), 40]).tolist()
    return cv2.fillPoly(pixels, [_outline(radii, 0.005, rng)], colour, cv2.LINE_AA)


def _outline(radii: Float[np.ndarray, " n"], wobble: float, rng: np.random.Generator) -> np.ndarray:
    shake = sum(rng.normal(0, wobble) * np.sin(k * _ANGLES + rng.uniform(0, 7)) / np.sqrt(k) for k in range(2, 9))
    points = (radii + shake) * np.exp(1j * (_ANGLES + rng.uniform(-0.3, 0.3))) * rng.uniform(0.25, 0.34)
    return np.rint(_SIDE * (np.column_stack([points.real, points.imag]) + rng.uniform(0.42, 0.58, 2))).astype(np.int32)
