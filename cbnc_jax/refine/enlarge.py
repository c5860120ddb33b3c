"""From a refiner's small square to the full photo, on the host."""

import cv2
import numpy as np
from jaxtyping import Float, UInt8

from cbnc_jax.io.pixels import resize

_COLOUR_NOISE = 1e-3  # Variance of RGB, from 0 to 1, that is not an edge.


def snap_to_edges(soft: Float[np.ndarray, "h w"], pixels: UInt8[np.ndarray, "H W 3"]) -> Float[np.ndarray, "H W"]:
    """A fast guided filter: explains the mask by colour in each small window, then asks the finer pixels."""

    def local_mean(values: np.ndarray) -> np.ndarray:
        return cv2.blur(values.reshape(*soft.shape, -1), (5, 5)).reshape(values.shape)

    guide = pixels * np.float32(1 / 255)
    small = resize(guide, soft.shape)
    colour, mask = local_mean(small), local_mean(soft)
    covariance = local_mean(small[..., None] * small[..., None, :]) - colour[..., None] * colour[..., None, :]
    correlation = local_mean(small * soft[..., None]) - colour * mask[..., None]
    slope = np.zeros_like(correlation)
    near = (mask > 0.01) & (mask < 0.99)  # Elsewhere the mask is flat, and there is nothing to solve.
    slope[near] = np.linalg.solve(covariance[near] + _COLOUR_NOISE * np.eye(3), correlation[near][..., None])[..., 0]
    offset = mask - np.einsum("yxc,yxc->yx", slope, colour)
    slope, offset = (cv2.resize(cv2.blur(term, (3, 3)), pixels.shape[1::-1]) for term in (slope, offset))
    return np.clip(cv2.transform(slope * guide, np.ones((1, 3), np.float32)) + offset, 0, 1)


def enlarge(soft: Float[np.ndarray, "h w"], shape: tuple[int, int]) -> UInt8[np.ndarray, "H W"]:
    """From 0 to 255, at a byte a pixel however large the photo."""
    return cv2.resize(cv2.convertScaleAbs(soft, alpha=255), shape[::-1])
