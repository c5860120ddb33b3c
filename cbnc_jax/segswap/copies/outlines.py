"""The outline of a copy, to the pixel. Edges agree only where there are some, so colours decide the rest."""

from collections.abc import Iterable

import cv2
import numpy as np
from jaxtyping import Float

from cbnc_jax.io.pixels import Mask, Pixels, at_most
from cbnc_jax.refine.grabcut import cut_trimap
from cbnc_jax.segswap.copies.alignment import Overlay, Region, blurred, carried, filled, overlay, parts_at
from cbnc_jax.segswap.copies.finding import GRID, Copy, to_pixels
from cbnc_jax.segswap.copies.texture import SIDE

_MARGIN, _BAND, _FEWEST_PIXELS = 40, 5, 20
_ALIKE = 3  # Times the usual error.
_REACH = 0.4  # How far beyond the agreeing edges a copy may go, as a share of their width.


def outline(a: Pixels, b: Pixels, copies: Iterable[Copy]) -> Mask:
    """Of those copies in `a`, which is reduced to the size that they were found at."""
    a, b = at_most(a, SIDE), at_most(b, SIDE)
    return np.any([_outline(a, b, copy) for copy in copies], 0)


def _outline(a: Pixels, b: Pixels, copy: Copy) -> Mask:
    places = carried((np.argwhere(copy.regions[0])[:, ::-1] + 0.5) / GRID, to_pixels(a.shape))
    rough = cv2.resize(copy.regions[0].astype(np.float32), a.shape[1::-1]) > 0.4
    matrix = to_pixels(b.shape) @ copy.matrix @ np.linalg.inv(to_pixels(a.shape))
    if (both := overlay(a, b, matrix, places, _MARGIN)) is None:
        return rough
    known = cv2.warpPerspective(
        rough.view(np.uint8), both.frames[0], both.in_both.shape[::-1], flags=cv2.WARP_INVERSE_MAP
    )
    if known.sum() < _FEWEST_PIXELS:
        return rough
    alike = (_errors(both, known > 0) < _ALIKE) & both.in_both
    alike = cv2.morphologyEx(alike.view(np.uint8), cv2.MORPH_OPEN, np.ones((3, 3), np.uint8)) > 0
    near = cv2.distanceTransform(1 - known, cv2.DIST_L2, 3) < _REACH * known.sum() ** 0.5
    found, band = filled(parts_at(alike & near, np.argwhere(known)[:, ::-1])).view(np.uint8), np.ones((_BAND,) * 2)
    zones = [cv2.erode(found, band) & known > 0, found > 0, cv2.dilate(found | known, band) > 0]
    trimap = np.select(zones, [cv2.GC_FGD, cv2.GC_PR_FGD, cv2.GC_PR_BGD], cv2.GC_BGD).astype(np.uint8)
    cut = cut_trimap(both.planes[0].astype(np.uint8), trimap, 1)
    mask = cv2.warpPerspective(cut * np.uint8(255), both.frames[0], a.shape[1::-1]) > 127
    return mask if mask.any() else rough


def _errors(both: Overlay, known: Region) -> Float[np.ndarray, "h w"]:
    """How badly each image's colours predict the other's, as a multiple of what is usual where they are a copy."""
    a, b = (blurred(plane, 0.8) / 128 - 1 for plane in both.planes)
    errors = []
    for source, target in ((a, b), (b, a)):
        terms, trusted = np.dstack([source, source**2, np.ones(known.shape, np.float32)]), known
        for _ in range(3):
            seen = terms[trusted].astype(float)
            fit = np.linalg.solve(seen.T @ seen + 0.1 * np.eye(seen.shape[1]), seen.T @ target[trusted])
            error = np.linalg.norm(terms @ fit.astype(np.float32) - target, axis=-1)
            trusted = known & (error <= np.quantile(error[known], 0.7))
        errors.append(blurred(error, 1) / (np.median(error[known]) + 0.01))
    return np.mean(errors, 0)
