"""Takes specks and false holes out of a refined mask. Connected parts are quick on the host, and slow on a device."""

from collections.abc import Callable
from typing import Any

import cv2
import numpy as np
from jaxtyping import Float

from cbnc_jax.io.pixels import Mask

Soft = Float[np.ndarray, "H W"]

_PINPRICK = 0.08  # Of a patch.


def tidied(soft: Soft, coarse: Float[np.ndarray, "h w"]) -> Soft:
    """A part or a hole as large as a patch must show in the coarse mask. A smaller hole cannot, and is left open."""
    mask = soft > 0.5
    outlines, tree = cv2.findContours(mask.view(np.uint8), cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    if len(outlines) < 2:
        return soft
    support, patch, soft = cv2.resize(coarse, soft.shape[::-1]), soft.size / coarse.size, soft.astype(np.float32)
    holes = int((tree[0, :, 3] >= 0).sum())

    def parts(mask: Mask, connectivity: int) -> tuple[np.ndarray, Callable[[np.ndarray], Any], np.ndarray, np.ndarray]:
        """Labels from 1; the places of the chosen ones; each label's area in patches, and its mean support."""
        count, labels = cv2.connectedComponents(mask.view(np.uint8), connectivity=connectivity)
        # Nearly all pixels are of one part, which is measured as what the others leave.
        common = 1 + int(np.bincount(labels[::8, ::8].ravel(), minlength=2)[1:].argmax())
        rest = np.flatnonzero(mask & (labels != common))
        own = labels.ravel()[rest]
        pixels, sums = (np.bincount(own, weights, count).astype(float) for weights in (None, support.ravel()[rest]))
        pixels[common] = (total := np.count_nonzero(mask)) - len(rest)
        sums[common] = total * cv2.mean(support, mask.view(np.uint8))[0] - sums.sum()

        def places(chosen: np.ndarray) -> Any:
            return chosen[labels] & mask if chosen[common] else np.unravel_index(rest[chosen[own]], mask.shape)

        return labels, places, pixels / patch, sums / pixels.clip(1)

    if len(outlines) - holes > 1:
        _, places, area, supported = parts(mask, 8)
        share = area / area.max()
        soft[places(((share < 0.1) & ((supported < 0.6) | (area < _PINPRICK))) | ((share < 0.005) & (area < 0.5)))] = 0
    if holes:
        labels, places, area, supported = parts(soft <= 0.5, 4)  # A hole in a speck has gone with it.
        is_false = (area < _PINPRICK) | ((area > 1) & (supported > 0.45))
        is_false[np.concatenate([labels[[0, -1]], labels[:, [0, -1]]], axis=None)] = False
        soft[places(is_false)] = 1
    return soft


def speckles(mask: Mask, patch: float) -> Mask:
    """The pinpricks in the mask of one object, and the crumbs beside it. `patch` is the area of one, in pixels."""
    (_, parts, stats, _), (_, holes, gaps, _) = (
        cv2.connectedComponentsWithStats(side.view(np.uint8), connectivity=n) for side, n in ((mask, 8), (~mask, 4))
    )
    areas = stats[:, cv2.CC_STAT_AREA]
    is_crumb = areas < min(0.05 * areas[1:].max(initial=0), 0.5 * patch)
    return np.where(mask, is_crumb.take(parts), (gaps[:, cv2.CC_STAT_AREA] < _PINPRICK * patch).take(holes))
