"""What a refiner is, on the device and on the host."""

import dataclasses
from collections.abc import Callable
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.buffer_callback import buffer_callback
from jaxtyping import Array, Float, UInt8


class Refiner(Protocol):
    """Any function that JAX can trace. Both soft masks run from 0 to 1, with the outline at one half."""

    def __call__(self, image: UInt8[Array, "H W 3"], soft: Float[Array, "h w"], /) -> Float[Array, "H W"]: ...


def upsample(image: UInt8[Array, "H W 3"], soft: Float[Array, "h w"]) -> Float[Array, "H W"]:
    """The refiner that ignores the photo."""
    return jax.image.resize(soft, image.shape[:2], "linear")


@dataclasses.dataclass(frozen=True)
class HostRefiner:
    """Makes a `Refiner` of a NumPy function, which must not call JAX.

    Under `jit` and `vmap` it is a host callback. The executor calls `function` itself, on all cores.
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
            soft,
            cpu=buffer_callback(into_buffer, result, vmap_method="sequential"),
            default=lambda *inputs: jax.pure_callback(on_host, result, *inputs, vmap_method="sequential"),
        )
