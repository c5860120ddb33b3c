"""An image as the search for copies sees it: grey pixels, and SIFT's keypoints."""

import collections
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Complex, Float, UInt8

from cbnc_jax.features.files import FileFeatures
from cbnc_jax.io.images import ImageSource, Photo, read_photo
from cbnc_jax.io.pixels import Pixels, at_most, resize
from cbnc_jax.runtime.runner import on_host
from cbnc_jax.store.files import REVISION

SIDE = 640

_MOST_KEYPOINTS, _SPACING = 1500, 24
_LEAST_CONTRAST = 0.01  # A quarter of the usual, or a small, pale object would have no keypoint.
_CELLS, _CELL_SIDE, _NOISE = 64, 4, 0.35  # The last in grey levels.


class Texture(NamedTuple):
    """A keypoint's place is x + iy in pixels of `grey`. Its `axis` has its size and points along its angle."""

    grey: UInt8[np.ndarray, "H W"]
    places: Complex[np.ndarray, " n"]
    axes: Complex[np.ndarray, " n"]
    codes: UInt8[np.ndarray, "n 128"]


class TextureCache(FileFeatures):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder / "keypoints" / REVISION, read_for_texture)

    def add(self, paths: Sequence[Path]) -> None:
        collections.deque(self._added(paths, [on_host(texture_of)], "axes", "Finding keypoints"), 0)

    def texture(self, path: Path) -> Texture:
        return Texture(**self._arrays(path))

    def grey(self, path: Path) -> UInt8[np.ndarray, "H W"]:
        return self._arrays(path, False, "grey")["grey"]


def read_for_texture(image: ImageSource) -> Photo:
    return read_photo(image, 2 * SIDE**2)


def grey_of(pixels: Pixels) -> UInt8[np.ndarray, "h w"]:
    return cv2.cvtColor(at_most(pixels, SIDE), cv2.COLOR_RGB2GRAY)


def texture_of(pixels: Pixels) -> Texture:
    grey = grey_of(pixels)
    sift = cv2.SIFT.create(contrastThreshold=_LEAST_CONTRAST, enable_precise_upscale=True)
    keypoints, codes = sift.detectAndCompute(grey, None)
    x, y, size, angle, strength = np.reshape([(*k.pt, k.size, k.angle, k.response) for k in keypoints], (-1, 5)).T
    kept = _spread(y // _SPACING * SIDE + x // _SPACING, strength)[:_MOST_KEYPOINTS]
    codes = codes[kept] if keypoints else np.zeros((0, 128), np.float32)
    roots = cv2.convertScaleAbs(np.sqrt(codes / (codes.sum(1, keepdims=True) + 1e-6)), alpha=512)  # RootSIFT.
    places, axes = np.array([x + 1j * y, size * np.exp(1j * np.radians(angle))], np.complex64)[:, kept]
    return Texture(grey, places, axes, roots if keypoints else codes.astype(np.uint8))


def _spread(cells: Float[np.ndarray, " n"], strength: Float[np.ndarray, " n"]) -> np.ndarray:
    """Each cell's strongest, then each one's second, and so on, so that foliage does not take them all."""
    order = np.lexsort((-strength, cells))
    ranks = np.arange(len(order)) - np.searchsorted(cells[order], cells[order])
    return order[np.lexsort((-strength[order], ranks))]


def mirrored(codes: UInt8[np.ndarray, "n 128"]) -> UInt8[np.ndarray, "n 128"]:
    """What the same keypoints look like in a mirror: 4 x 4 histograms of 8 angles, turned over about the axis."""
    return codes.reshape(-1, 4, 4, 8)[:, ::-1, :, -np.arange(8)].reshape(-1, 128)


def information(grey: UInt8[np.ndarray, "H W"], grid: int) -> Float[np.ndarray, "grid grid"]:
    """1 for a patch that shows something. Margins, paper and sky have 0, and so does their border with the rest."""
    levels = cv2.GaussianBlur(resize(grey.astype(np.float32), (_CELLS * _CELL_SIDE,) * 2), (0, 0), 0.8)
    detail = np.sqrt(resize(np.square(levels - cv2.GaussianBlur(levels, (0, 0), 2)), (_CELLS, _CELLS)))
    blank = cv2.morphologyEx((detail < _NOISE).view(np.uint8), cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))
    return resize(1 - cv2.dilate(blank, np.ones((5, 5), np.uint8)).astype(np.float32), (grid, grid)).clip(0, 1)
