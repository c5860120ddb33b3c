"""OpenCV's GrabCut, confined to a band round the coarse outline."""

import functools

import cv2
import numpy as np
from jaxtyping import Float, UInt8

from cbnc_jax.refine.refiner import HostRefiner
from cbnc_jax.refine.settings import GrabCutConfig

# Each colour model has five components, which cannot be fitted to fewer pixels than this.
_MIN_PIXELS = 20


def grabcut_refiner(config: GrabCutConfig | None = None) -> HostRefiner:
    """GrabCut as a `Refiner`, usable inside `jit` and `vmap`."""
    return HostRefiner(functools.partial(grabcut, config=config or GrabCutConfig()))


def grabcut(
    image: UInt8[np.ndarray, "H W 3"], soft: Float[np.ndarray, "h w"], config: GrabCutConfig
) -> Float[np.ndarray, "H W"]:
    """Returns zeros and ones."""
    mask = (cv2.resize(soft.astype(np.float32), image.shape[1::-1]) > 0.5).astype(np.uint8)

    def square(reach: float) -> np.ndarray:
        return np.ones((2 * round(reach * max(mask.shape)) + 1,) * 2, np.uint8)

    # The paper names no trimap. Leaving every pixel free scores below the coarse mask itself.
    labels = np.where(mask, cv2.GC_PR_FGD, cv2.GC_PR_BGD).astype(np.uint8)
    labels[cv2.erode(mask, square(config.inside)) > 0] = cv2.GC_FGD
    labels[cv2.dilate(mask, square(config.outside)) == 0] = cv2.GC_BGD
    return cut_trimap(image, labels, config.iterations).astype(np.float32)


def cut_trimap(
    image: UInt8[np.ndarray, "H W 3"], labels: UInt8[np.ndarray, "H W"], iterations: int
) -> UInt8[np.ndarray, "H W"]:
    """Zeros and ones. A foreground too small or too large to model, or that GrabCut would erase, is kept as it is."""
    mask = labels & 1
    if min(np.count_nonzero(mask), np.count_nonzero(1 - mask)) < _MIN_PIXELS:
        return mask
    cv2.setRNGSeed(0)  # The generator belongs to the thread, so the result depends on this image alone.
    models = np.zeros((1, 65)), np.zeros((1, 65))
    refined = cv2.grabCut(image, labels.copy(), (0, 0, 0, 0), *models, iterations, cv2.GC_INIT_WITH_MASK)[0] & 1
    return refined if refined.any() else mask
