"""LOST (Siméoni et al.): one salient segment of a photo, with no labels, from DINO's keys."""

import numpy as np
from jaxtyping import Bool, Float, UInt8
from scipy import ndimage

from cbnc_jax.features.extractor import Extractor, Patches
from cbnc_jax.features.settings import DINO_S16, FeatureConfig
from cbnc_jax.io.images import Photo
from cbnc_jax.io.pixels import at_most, resize
from cbnc_jax.refine.bilateral import bilateral_solve
from cbnc_jax.runtime.programs import Devices
from cbnc_jax.runtime.runner import Stage

FEATURES = FeatureConfig(DINO_S16, 384, "keys")
_CANDIDATES = 100
_REFINED_SIDE = 384


def lost_stages(devices: Devices, refine: bool = True) -> list[Stage]:
    """From a `Photo` to the photo and its mask, which may be smaller."""
    extractor = Extractor([FEATURES], "bfloat16", devices)

    def finish(photo: Photo, patches: list[Patches]) -> tuple[Photo, np.ndarray]:
        mask = lost_mask(np.asarray(patches[0].features, np.float32))
        return photo, refined(photo.pixels, mask) if refine else mask

    return extractor.program.between(lambda photo: extractor.prepare(photo.pixels), finish)


def lost_mask(keys: Float[np.ndarray, "h w d"]) -> Bool[np.ndarray, "h w"]:
    """The seed is the patch that agrees with the fewest others, since an object is smaller than its background."""
    flat = keys.reshape(-1, keys.shape[-1])
    similarity = flat @ flat.T
    loneliest = np.argsort((similarity > 0).sum(1), kind="stable")[:_CANDIDATES]
    seed = loneliest[0]
    seeds = loneliest[similarity[seed, loneliest] > 0]
    parts, _ = ndimage.label((similarity[seeds].sum(0) > 0).reshape(keys.shape[:2]))
    return (parts == parts.flat[seed]) & (parts > 0)


def refined(pixels: UInt8[np.ndarray, "H W 3"], coarse: Bool[np.ndarray, "h w"]) -> Bool[np.ndarray, "_h _w"]:
    """Snapped to the photo's edges, with holes filled, and only its largest part."""
    small = at_most(pixels, _REFINED_SIDE)
    target = resize(coarse.astype(np.float32), small.shape[:2]) > 0.5
    parts, count = ndimage.label(ndimage.binary_fill_holes(bilateral_solve(small, target.astype(np.float32)) > 0.5))
    return parts == 1 + np.bincount(parts.ravel())[1:].argmax() if count else target
