"""LOST (Siméoni et al.): one salient segment of a photo, with no labels, from DINO's keys."""

from collections.abc import Sequence

import jax
import numpy as np
from jaxtyping import Bool, Float, UInt8
from scipy import ndimage

from cbnc_jax.features.devices import batch_size_for
from cbnc_jax.features.extractor import Extractor
from cbnc_jax.features.settings import DINO_S16, FeatureConfig
from cbnc_jax.io.pixels import at_most, resize
from cbnc_jax.refine.bilateral import bilateral_solve

FEATURES = FeatureConfig(DINO_S16, 384, "keys")
_CANDIDATES = 100
_REFINED_SIDE = 384


class Lost:
    def __init__(self, devices: Sequence[jax.Device], refine: bool = True) -> None:
        self.batch_size, self.refine = batch_size_for(devices), refine
        self._extractor = Extractor([FEATURES], "bfloat16", devices, self.batch_size)

    def __call__(self, photos: Sequence[UInt8[np.ndarray, "_H _W 3"]]) -> list[Bool[np.ndarray, "_h _w"]]:
        """Takes up to `batch_size` photos. The masks may be smaller than the photos."""
        outputs = self._extractor.program([self._extractor.prepare(pixels) for pixels in photos])
        masks = [lost_mask(np.asarray(patches.features, np.float32)) for (patches,) in outputs]
        return [refined(pixels, mask) for pixels, mask in zip(photos, masks, strict=True)] if self.refine else masks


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
