"""Scenes composed from the photos that scikit-image ships: one cup in each, with another distractor and ground."""

from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Bool, Float, UInt8
from skimage import data

from cbnc_jax.io.images import read_photo
from cbnc_jax.io.pixels import resize

SIDE = 384

Ellipse = tuple[int, int, int, int]  # Centre x and y, then the two radii.


class Scene(NamedTuple):
    pixels: UInt8[np.ndarray, "H W 3"]
    cup: Bool[np.ndarray, "H W"]
    distractor: Bool[np.ndarray, "H W"]


def demo_scenes() -> list[Scene]:
    """The same six on every call."""
    cup = _cut_out(data.coffee(), (278, 222, 200, 164), (288, 112, 114, 94))
    distractors = [
        _cut_out(data.chelsea(), (205, 150, 155, 148)),
        _cut_out(data.logo()[..., :3], (250, 250, 246, 246)),
        _cut_out(data.coins(), (347, 186, 31, 31)),
        _cut_out(data.astronaut(), (170, 385, 37, 37)),
        _cut_out(data.retina(), (705, 705, 690, 690)),
        _cut_out(data.camera(), (225, 135, 70, 75)),
    ]
    grounds = [
        data.grass()[..., None] * [0.55, 0.9, 0.4],
        data.brick()[..., None] * [1.0, 0.95, 0.9],
        data.hubble_deep_field(),
        data.gravel()[..., None] * [1.0, 0.92, 0.75],
        data.rocket()[:, :427],
        data.moon()[..., None] * [0.8, 0.9, 1.0],
    ]
    corners = [(0.3, 0.3), (0.7, 0.32), (0.68, 0.7), (0.3, 0.68), (0.3, 0.7), (0.7, 0.3)]
    random = np.random.default_rng(0)
    scenes = []
    for number, (ground, distractor, (x, y)) in enumerate(zip(grounds, distractors, corners, strict=True)):
        canvas = resize(np.asarray(ground, np.float32), (SIDE, SIDE))
        other = _paste(canvas, distractor, (1.05 - 1.1 * x, 1.05 - 1.1 * y), 0.42, 0)
        facing = cup[:, ::-1] if number % 2 else cup
        shared = _paste(canvas, facing, (x, y), random.uniform(0.4, 0.55), random.uniform(-25, 25))
        scenes.append(Scene(canvas.clip(0, 255).astype(np.uint8), shared, other & ~shared))
    return scenes


def _cut_out(photo: np.ndarray, *ellipses: Ellipse) -> Float[np.ndarray, "h w 4"]:
    alpha = np.zeros(photo.shape[:2], np.uint8)
    for x, y, *radii in ellipses:
        cv2.ellipse(alpha, (x, y), radii, 0, 0, 360, (1,), -1)
    left, top, width, height = cv2.boundingRect(alpha)
    return np.dstack([read_photo(photo).pixels, alpha])[top : top + height, left : left + width].astype(np.float32)


def _paste(
    canvas: Float[np.ndarray, "H W 3"],
    sprite: Float[np.ndarray, "h w 4"],
    centre: tuple[float, float],
    width: float,
    degrees: float,
) -> Bool[np.ndarray, "H W"]:
    """Draws in place, and returns where. `centre` and `width` are shares of the side."""
    sprite = resize(sprite, tuple(round(length * width * SIDE / sprite.shape[1]) for length in sprite.shape[:2]))
    middle = (sprite.shape[1] / 2, sprite.shape[0] / 2)
    motion = cv2.getRotationMatrix2D(middle, degrees, 1)
    motion[:, 2] = motion[:, 2] + np.multiply(centre, SIDE) - middle
    placed = cv2.warpAffine(sprite, motion, (SIDE, SIDE))
    canvas += placed[..., 3:].clip(0, 1) * (placed[..., :3] - canvas)
    return placed[..., 3] > 0.5
