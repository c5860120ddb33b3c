"""Joins what the patches say of a pair with its copies, which are exact where they hold."""

from collections.abc import Sequence

import cv2
import numpy as np
from jaxtyping import Float
from scipy import ndimage

from cbnc_jax.io.pixels import Mask, resize
from cbnc_jax.segswap.copies.alignment import carried
from cbnc_jax.segswap.copies.finding import Copy
from cbnc_jax.segswap.fields import Flow, patch_centres

_SAME_MOTION = 1.5  # Patches.
_MUCH = 0.1  # Of the image. For less, the copies' finer outline is the better.


def graded(likeness: float, copied: float | None) -> float:
    """The score. Above one half, the pixels prove a copy; `copied` is the share of the first image that it covers."""
    likeness = min(max(likeness, 0), 1)
    return likeness / 2 if copied is None else (1 + max(likeness, copied)) / 2


def merged(flow: Flow, copies: Sequence[Copy], outline: Mask) -> tuple[Flow, Float[np.ndarray, "H W"]]:
    """The flow, and a soft mask of the size of `outline`, which is that of the `copies`, the surest first.

    The patches are believed only if they follow the surest copy too. Then they carry it on through bends and parallax.
    """
    shape = flow.mask.shape
    fields = [carried(patch_centres(*shape).reshape(-1, 2), copy.matrix).reshape(*shape, 2) for copy in copies]
    regions = [resize(copy.regions[0].astype(np.float32), shape) > 0.2 for copy in copies]
    gaps = np.linalg.norm(flow.field - fields[0], axis=-1)[regions[0]] * len(flow.mask)
    parts = ndimage.label(flow.mask > 0.5)[0]
    beyond = np.isin(parts, parts[np.any(regions, 0)]) & (parts > 0) & (2 * np.sum(gaps < _SAME_MOTION) > len(gaps))
    distances = np.array(
        [ndimage.distance_transform_edt(~region) if region.any() else region + np.inf for region in regions]
    )
    field, mask = (
        np.take_along_axis(np.array(fields), distances.argmin(0)[None, ..., None], 0)[0],
        outline.astype(np.float32),
    )
    if beyond.mean() - outline.mean() > min(outline.mean() / 2, _MUCH):
        field = np.where(distances.min(0)[..., None] > 0, flow.field, field)
        mask = np.maximum(mask, cv2.resize(flow.mask * ndimage.binary_dilation(beyond), outline.shape[::-1]))
    return Flow(resize(mask, shape).clip(0, 1), field.astype(np.float32)), mask
