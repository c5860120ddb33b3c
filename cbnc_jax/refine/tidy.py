"""Takes specks and false holes out of a refined mask. Connected parts are quick on the host, and slow on a device."""

import cv2
import numpy as np
from jaxtyping import Float

from cbnc_jax.io.pixels import Mask

Soft = Float[np.ndarray, "H W"]

_PINPRICK = 0.08  # Of a patch.


def tidied(soft: Soft, coarse: Float[np.ndarray, "h w"]) -> Soft:
    """A part or a hole as large as a patch must show in the coarse mask. A smaller hole cannot, and is left open."""
    mask = soft > 0.5
    if len(cv2.findContours(mask.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]) < 2:
        return soft
    support, patch = cv2.resize(coarse, soft.shape[::-1]), soft.size / coarse.size

    def parts(mask: Mask, connectivity: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Labels, with 0 outside the mask; each label's area in patches, and its mean support."""
        _, labels, stats, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8), connectivity=connectivity)
        pixels = stats[:, cv2.CC_STAT_AREA].clip(1)
        return labels, pixels / patch, np.bincount(labels[mask], support[mask], len(pixels)) / pixels

    labels, area, supported = parts(mask, 8)
    share = area / area[1:].max(initial=1e-9)
    is_speck = ((share < 0.1) & ((supported < 0.6) | (area < _PINPRICK))) | ((share < 0.005) & (area < 0.5))
    specks = is_speck.take(labels) & mask
    labels, area, supported = parts(~mask, 4)
    is_false = (area < _PINPRICK) | ((area > 1) & (supported > 0.45))
    is_false[np.concatenate([labels[[0, -1]], labels[:, [0, -1]]], axis=None)] = False
    holes = is_false.take(labels) & ~mask
    return np.where(specks, 0, np.where(holes, 1, soft)).astype(np.float32)
