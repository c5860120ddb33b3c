"""Lays two images over each other, and sees whether their edges lie in the same places, as a copy's do."""

import contextlib
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Bool, Complex, Float
from scipy import fft, ndimage

Matrix = Float[np.ndarray, "3 3"]
Points = Float[np.ndarray, "n 2"]
Region = Bool[np.ndarray, "h w"]

_LONGEST_SIDE, _MOST_ZOOM, _MOST_SLANT = 320, 8, 5
_WINDOW, _AGREES = 2.5, 0.7  # Pixels, and the correlation of the edges within them.
_FAINT = 12.0  # Of Sobel's sums: a slope of 1.5 grey levels a pixel.
_NEAR, _FAR = 3, 24  # The shifts at which a pattern may repeat.


class Overlay(NamedTuple):
    """Two images in one frame, at the resolution of the coarser. Each of `frames` takes its pixels to an image's."""

    planes: tuple[Float[np.ndarray, "h w *c"], Float[np.ndarray, "h w *c"]]
    frames: tuple[Matrix, Matrix]
    in_both: Region


def carried(points: Points, matrix: Matrix) -> Points:
    return cv2.perspectiveTransform(np.asarray(points, float)[None], matrix)[0]


def overlay(a: np.ndarray, b: np.ndarray, matrix: Matrix, places: Points, margin: float) -> Overlay | None:
    """Round those places of `a`. None if no view of a flat thing would give this `matrix`."""
    origin, *ends = carried(places.mean(0) + np.array([(0, 0), (1, 0), (0, 1)]), matrix)
    longer, shorter = np.linalg.svd(np.nan_to_num(ends - origin), compute_uv=False)
    if not (shorter > 1 / _MOST_ZOOM and longer < min(_MOST_ZOOM, _MOST_SLANT * shorter)):
        return None
    zoom = (longer * shorter) ** 0.5
    step = max(1, 1 / zoom, np.ptp(places, axis=0).max() / _LONGEST_SIDE)
    low = np.maximum(places.min(0) - margin * step, 0).round()
    size = ((np.minimum(places.max(0) + margin * step, a.shape[1::-1]) - low) / step).astype(int)
    if size.min() < 8:
        return None
    frame = np.array([[step, 0, low[0]], [0, step, low[1]], [0, 0, 1]])
    inside = cv2.warpPerspective(np.ones(b.shape[:2], np.uint8), matrix @ frame, size, flags=cv2.WARP_INVERSE_MAP)
    planes = _seen(a, frame, size, step), _seen(b, matrix @ frame, size, zoom * step)
    return Overlay(planes, (frame, matrix @ frame), inside > 0)


def _seen(image: np.ndarray, frame: Matrix, size: np.ndarray, step: float) -> np.ndarray:
    """Each pixel is the mean of as many samples as it covers."""
    finer, flags = int(np.clip(step + 0.7, 1, 4)), cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    offset = (1 / finer - 1) / 2
    to_image = frame @ [[1 / finer, 0, offset], [0, 1 / finer, offset], [0, 0, 1]]
    seen = cv2.warpPerspective(image, to_image, finer * size, flags=flags, borderMode=cv2.BORDER_REPLICATE)
    return cv2.resize(seen, size, interpolation=cv2.INTER_AREA).astype(np.float32)


def blurred(plane: np.ndarray, sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(plane, (2 * round(2.5 * sigma) + 1,) * 2, sigma)


def agreement(both: Overlay, places: Points) -> tuple[Region, float]:
    """The regions at those places of the first image where the edges agree, and the pixels' worth of evidence in them.

    Chance can lay any two straight edges, fences or frames over each other. So only bends and crossings count, less
    all that differs inside the region, and less as far as the region repeats itself.
    """
    (x, y), (u, v) = map(_edges, both.planes)
    same, strength = (x * u + y * v) * both.in_both, (x * x + y * y + u * u + v * v) / 2
    agrees = blurred(same - _AGREES * strength, _WINDOW) > 0.02
    region = filled(parts_at(agrees, carried(places, np.linalg.inv(both.frames[0]))))
    if not region.any():
        return region, 0.0
    xx, xy, yy = (blurred(product, 1.6 * _WINDOW) for product in (x * u, (x * v + y * u) / 2, y * v))
    bent = (1 - np.hypot(xx - yy, 2 * xy) / (np.abs(xx + yy) + 1e-3)).clip(0, 1)
    evidence = np.sum((same - _AGREES * strength) * bent, where=region) / (1 - _AGREES)
    return region, float(evidence * (1 - _repetition(x + u + 1j * (y + v), region)) ** 2) if evidence > 0 else 0.0


def _edges(plane: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The gradient, of unit length unless it is faint, so that no change of tone matters."""
    smooth = blurred(plane if plane.ndim == 2 else cv2.cvtColor(plane, cv2.COLOR_RGB2GRAY), 0.8)
    x, y = cv2.Sobel(smooth, cv2.CV_32F, 1, 0), cv2.Sobel(smooth, cv2.CV_32F, 0, 1)
    length = np.sqrt(x * x + y * y + _FAINT**2)
    return x / length, y / length


def _repetition(edges: Complex[np.ndarray, "h w"], region: Region) -> float:
    """The highest correlation of the region's edges with themselves, shifted, over the part that stays inside."""
    (box,) = ndimage.find_objects(region.view(np.uint8))
    both = np.array([edges[box] * region[box], region[box]], np.complex64)
    spectra = fft.fft2(both, [fft.next_fast_len(side + 2 * _FAR) for side in both.shape[1:]])
    shifts = np.roll(fft.ifft2(np.abs(spectra) ** 2).real, (_FAR, _FAR), (1, 2))[:, : 2 * _FAR + 1, : 2 * _FAR + 1]
    alike, inside = shifts / (shifts[:, _FAR, _FAR, None, None] + 1e-6)
    alike[(slice(_FAR - _NEAR, _FAR + _NEAR + 1),) * 2] = 0
    return min(1, np.max(alike / inside.clip(0.7)))


def parts_at(region: Region, places: Points) -> Region:
    """The connected parts that hold any of those places."""
    count, labels = cv2.connectedComponents(region.view(np.uint8), connectivity=4)
    column, row = places.round().clip(0, np.subtract(region.shape[::-1], 1)).astype(int).T
    return (np.bincount(labels[row, column], minlength=count) > 0)[labels] & region


def filled(region: Region) -> Region:
    outlines = cv2.findContours(region.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    return cv2.drawContours(np.zeros(region.shape, np.uint8), outlines, -1, 1, cv2.FILLED) > 0


def nudged(both: Overlay, region: Region) -> Matrix:
    """The matrix after an affine step that aligns the region better, by Evangelidis and Psarakis' ECC."""
    details = [plane - blurred(plane, 3) for plane in both.planes]
    near = cv2.dilate(region.view(np.uint8), np.ones((5, 5), np.uint8)) * both.in_both
    step = np.eye(3, dtype=np.float32)
    with contextlib.suppress(cv2.error):  # It gives up where they have too little in common.
        step[:2] = cv2.findTransformECC(
            *details, step[:2].copy(), cv2.MOTION_AFFINE, (cv2.TERM_CRITERIA_COUNT, 6, 0), near, 3
        )[1]
    return both.frames[1] @ step @ np.linalg.inv(both.frames[0])
