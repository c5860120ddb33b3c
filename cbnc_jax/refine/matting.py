"""From a mask to true alpha, and to the object's own colours where it is partly transparent.

Near the outline a pixel is taken as a mix of the nearest colours of object and background. Those two vary slowly, so
they are found on a small copy, and only the pixels that may be mixed are solved at the photo's size.
"""

import math

import cv2
import numpy as np
from jaxtyping import Float

from cbnc_jax.io.masks import Grey
from cbnc_jax.io.pixels import Mask, Pixels, resize

Plane = Float[np.ndarray, "H W"]
Colours = Float[np.ndarray, "*n 3"]  # From 0 to 1.

_SMALL = 400_000  # Pixels.
_INSIDE, _OUTSIDE = 0.012, 0.01  # How far from the outline a pixel may be mixed, as a share of the side.
_DECAY = 0.3  # The weight of each level of the pyramid against the finer one.
_NOISE = 0.002  # Where the two colours differ by less, squared, the mask decides.
_MISS = 4.0  # It also does where a colour is far from any mix of them.
_SOLID = 0.05  # Alpha this near to 0 or 1 is noise.
_PALETTE, _CELLS, _REACH = 32, 24, 0.16  # Colours are counted in cells, and the counts spread this share of the side.
_TRUST = 4.0  # Log odds for the mask, for each side's length from its outline.
_RARE = 0.015  # A colour with a smaller share says little. Or a label on the object would become a hole.
# Chroma, in Lab. Objects so often share white, grey or black with a backdrop that those are never taken off.
_GREY = 6.0
_AT_A_TIME = 32_000  # OpenCV samples no more in one row.


def matted(pixels: Pixels, mask: Grey, may_mend: bool = True) -> tuple[Pixels, Grey]:
    """The object's colours, and its alpha. If it `may_mend`, gaps that show a plain background are opened too."""
    scale = min(1.0, math.sqrt(_SMALL / mask.size))
    shape = tuple(math.ceil(scale * side) for side in mask.shape)
    colours, inside = resize(pixels, shape) * np.float32(1 / 255), resize(mask, shape) > 127
    if inside.all() or not inside.any():
        return pixels, mask
    rough, prior, front, back = _layers(colours, _mended(colours, inside) if may_mend else inside)

    grey = cv2.convertScaleAbs(rough, alpha=255)
    near = np.ones((3, 3), np.uint8)
    is_mixed = cv2.compare(cv2.dilate(grey, near), 0, cv2.CMP_GT) & cv2.compare(cv2.erode(grey, near), 255, cv2.CMP_LT)
    alpha, own = cv2.resize(grey, mask.shape[::-1]), pixels.copy()
    mixed = np.flatnonzero(cv2.resize(is_mixed, mask.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT))
    for start in range(0, len(mixed), _AT_A_TIME):
        places = np.divmod(mixed[start : start + _AT_A_TIME], mask.shape[1])
        y, x = (
            ((at[None] + 0.5) * n / of - 0.5).astype(np.float32)
            for at, n, of in zip(places, shape, mask.shape, strict=True)
        )
        fore, behind, guess = (
            cv2.remap(layer, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)[0]
            for layer in (front, back, prior)
        )
        seen = pixels[places] * np.float32(1 / 255)
        share = _share(seen, fore, behind, guess)[:, None]
        # What the mix does not explain is the object's own detail, as far as there is any object.
        detail = (seen - share * fore - (1 - share) * behind) * share / (share**2 + (1 - share) ** 2)
        alpha[places], own[places] = np.rint(255 * share[:, 0]), np.rint(255 * (fore + detail).clip(0, 1))
    return own, alpha


def _layers(colours: Colours, mask: Mask) -> tuple[Plane, Plane, Colours, Colours]:
    """Alpha, what it is where colours do not tell, and the colours of object and background. A second round has
    those colours from nearer by: the object's only from where it is solid, or they would keep a tint of the other."""
    depth, prior = _depth(mask), cv2.GaussianBlur(mask.astype(np.float32), (0, 0), 1)
    inside, outside = depth > _INSIDE, depth < -_OUTSIDE
    alpha, band, nearer = mask.astype(np.float32), ~(inside | outside), 1e-9
    for _ in range(2):
        front = _filled(colours, inside + np.float32(nearer) * (mask & (alpha == 1)))
        back = _filled(colours, outside + np.float32(nearer) * (alpha < 0.1))
        alpha[band], nearer = _share(colours[band], front[band], back[band], prior[band]), 0.3
    return alpha, prior, front, back


def _share(seen: Colours, front: Colours, back: Colours, prior: Float[np.ndarray, "*n"]) -> Float[np.ndarray, "*n"]:
    """How far from `back` to `front` a colour lies. The further it is from any mix, the more the prior counts."""

    def dot(a: Colours, b: Colours) -> Float[np.ndarray, "*n"]:
        return np.einsum("...c,...c", a, b)

    apart, offset = front - back, seen - back
    contrast = dot(apart, apart)
    along = (dot(apart, offset) / (contrast + 1e-6)).clip(0, 1)
    doubt = _NOISE + _MISS * dot(miss := offset - along[..., None] * apart, miss)
    return (((contrast * along + doubt * prior) / (contrast + doubt) - _SOLID) / (1 - 2 * _SOLID)).clip(0, 1)


def _filled(colours: Colours, weights: Plane) -> Colours:
    """Each pixel gets the mean of the nearest colours that have weight, by pushing them down a pyramid and back."""
    levels = [cv2.multiply(cv2.cvtColor(colours, cv2.COLOR_RGB2RGBA), cv2.merge([weights] * 4))]
    while min(levels[-1].shape[:2]) > 2:
        levels.append(cv2.pyrDown(levels[-1]))
    total = levels.pop()
    for level in reversed(levels):
        total = cv2.scaleAdd(cv2.pyrUp(total, dstsize=level.shape[1::-1]), _DECAY, level)
    return cv2.divide(cv2.cvtColor(total, cv2.COLOR_RGBA2RGB), cv2.merge([cv2.extractChannel(total, 3) + 1e-30] * 3))


def _mended(colours: Colours, mask: Mask) -> Mask:
    """Each pixel goes to the side on which its colour is commoner thereabouts. The mask counts more, further in."""
    depth, lab = (
        _depth(mask),
        cv2.cvtColor(colours, cv2.COLOR_RGB2Lab).reshape(-1, 3) * np.array([[0.5, 1, 1]], np.float32),
    )
    sample = np.ascontiguousarray(np.resize(lab[::37], (max(len(lab) // 37, _PALETTE), 3)))
    cv2.setRNGSeed(0)
    palette = cv2.kmeans(sample, _PALETTE, None, (cv2.TERM_CRITERIA_COUNT, 10, 0), 1, cv2.KMEANS_PP_CENTERS)[2]
    nearest = cv2.batchDistance(lab, palette, cv2.CV_32F, normType=cv2.NORM_L2SQR, K=1)[1].reshape(mask.shape)
    rows, columns = (np.arange(side) * _CELLS // side for side in mask.shape)
    bins = (rows[:, None] * _CELLS + columns[None]) * _PALETTE + nearest

    def shares(where: Mask) -> Float[np.ndarray, "cells cells palette"]:
        counts = np.bincount(bins[where], minlength=_CELLS**2 * _PALETTE).reshape(_CELLS, _CELLS, -1) + 1e-3
        counts = cv2.GaussianBlur(counts, (0, 0), _REACH * _CELLS) + 0.02 * counts.mean((0, 1), keepdims=True)
        return counts / counts.sum(-1, keepdims=True)

    is_tinted = np.hypot(*palette.T[1:])[None, None] > _GREY
    prior = np.where(mask, 1 + _TRUST * depth, 9 * _TRUST * depth - 1)
    for _ in range(2):
        within, beyond = shares(mask & (depth > 0.005)), shares(~mask & (depth < -0.005))
        odds = np.log((within + _RARE) / (beyond + _RARE)).astype(np.float32)
        odds *= np.where(odds < 0, is_tinted, 1)
        mask = cv2.GaussianBlur(odds.take(bins), (0, 0), 1) + prior > 0
    return mask


def _depth(mask: Mask) -> Plane:
    """The distance from the outline, as a share of the side, and negative outside."""
    inside, outside = (cv2.distanceTransform(side.view(np.uint8), cv2.DIST_L2, 3) for side in (mask, ~mask))
    return (inside - outside) / np.float32(math.sqrt(mask.size))
