"""What a refiner is, on the device and on the host, and the way from its small square to the full photo."""

import dataclasses
from collections.abc import Callable
from typing import Any, Protocol

import cv2
import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.buffer_callback import buffer_callback
from jaxtyping import Array, Float, UInt8

from cbnc_jax.io.pixels import resize
from cbnc_jax.linalg import no_gradient

_COLOUR_NOISE = 1e-3  # Variance of RGB, from 0 to 1, that is not an edge.


class Refiner(Protocol):
    """Any function that JAX can trace. Both soft masks run from 0 to 1, with the outline at one half."""

    def __call__(self, image: UInt8[Array, "H W 3"], soft: Float[Array, "h w"], /) -> Float[Array, "H W"]: ...


def upsample(image: UInt8[Array, "H W 3"], soft: Float[Array, "h w"]) -> Float[Array, "H W"]:
    """The refiner that ignores the photo."""
    return jax.image.resize(soft, image.shape[:2], "linear")


@dataclasses.dataclass(frozen=True)
class HostRefiner:
    """Makes a `Refiner` of a NumPy function, which must not call JAX.

    Under `jit` and `vmap` it is a host callback. The runner calls `function` itself, on all cores.
    """

    function: Callable[[np.ndarray, np.ndarray], np.ndarray]

    def __call__(self, image: UInt8[Array, "H W 3"], soft: Float[Array, "h w"]) -> Float[Array, "H W"]:
        result = jax.ShapeDtypeStruct(image.shape[:2], jnp.float32)

        def on_host(*inputs: Any) -> np.ndarray:
            return np.asarray(self.function(*(np.asarray(x).copy() for x in inputs)), np.float32)

        def into_buffer(_context: Any, out: Any, *inputs: Any) -> None:
            np.asarray(out)[...] = on_host(*inputs)

        # On a CPU, `pure_callback` copies its inputs on the thread pool that is waiting for it, and can deadlock.
        return jax.lax.platform_dependent(
            image,
            no_gradient(soft, "a refiner written in NumPy, as GrabCut is, has no gradient; use crf_refine"),
            cpu=buffer_callback(into_buffer, result, vmap_method="sequential"),
            default=lambda *inputs: jax.pure_callback(on_host, result, *inputs, vmap_method="sequential"),
        )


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
