"""Maps of the unit square, as functions of points [..., 2], and images moved by them."""

from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Float
from scipy.interpolate import RBFInterpolator

from cbnc_jax.segswap.fields import cell_centres

Points = Float[np.ndarray, "h w 2"]

_TABLE = 48  # A spline is evaluated on a grid this fine, and read bilinearly from there.


class Warp(NamedTuple):
    forth: Callable[[Points], Points]
    back: Callable[[Points], Points]

    def then(self, other: "Warp") -> "Warp":
        return Warp(lambda points: other.forth(self.forth(points)), lambda points: self.back(other.back(points)))

    def move(self, image: np.ndarray, border: int = cv2.BORDER_CONSTANT) -> np.ndarray:
        """What was at p is then at forth(p)."""
        return read_at(image, self.back(cell_centres(*image.shape[:2])), border)


def read_at(image: np.ndarray, points: Points, border: int = cv2.BORDER_CONSTANT) -> np.ndarray:
    pixels = (points * image.shape[1::-1] - 0.5).astype(np.float32)
    return cv2.remap(image, pixels, None, cv2.INTER_LINEAR, borderMode=border)


def affine(matrix: Float[np.ndarray, "2 3"]) -> Warp:
    inverse = cv2.invertAffineTransform(matrix)
    return Warp(lambda points: cv2.transform(points, matrix), lambda points: cv2.transform(points, inverse))


def random_thin_plate(rng: np.random.Generator) -> Warp:
    """A grid of 4 x 4 or 6 x 6 controls, each moved by up to a quarter of the image over the grid's side."""
    side = rng.choice([4, 6])
    controls = np.stack(np.meshgrid(*[np.linspace(0, 1, side)] * 2), -1).reshape(-1, 2)
    moved = np.clip(controls + rng.uniform(-0.25, 0.25, controls.shape) / side, 0, 1)
    spline = RBFInterpolator(controls, moved - controls, kernel="thin_plate_spline")
    table = spline(cell_centres(_TABLE, _TABLE).reshape(-1, 2)).reshape(_TABLE, _TABLE, 2).astype(np.float32)

    def forth(points: Points) -> Points:
        # The shifts are gentle, so this fixed point is the inverse.
        guess = points
        for _ in range(16):
            guess = points - read_at(table, guess, cv2.BORDER_REPLICATE)
        return guess

    return Warp(forth, lambda points: points + read_at(table, points, cv2.BORDER_REPLICATE))
