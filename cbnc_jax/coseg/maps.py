"""Small operations on maps over the patch grid."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from cbnc_jax.linalg import TINY


def stretch(values: Float[Array, "*n h w"]) -> Float[Array, "*n h w"]:
    """Each map to the range 0 to 1. One that is constant, but for rounding, becomes zero."""
    low, high = values.min((-2, -1), keepdims=True), values.max((-2, -1), keepdims=True)
    varies = high - low > 1e-5 * jnp.maximum(jnp.abs(low), jnp.abs(high))
    return jnp.where(varies, (values - low) / jnp.maximum(high - low, TINY), 0)


def pool(features: Float[Array, "*n h w d"], weights: Float[Array, "*n h w"]) -> Float[Array, "*n d"]:
    total = jnp.einsum("...hw,...hwd->...d", weights, features, precision="highest")
    return total / jnp.maximum(weights.sum((-2, -1))[..., None], TINY)


def border(height: int, width: int) -> Bool[np.ndarray, "h w"]:
    mask = np.ones((height, width), bool)
    mask[1:-1, 1:-1] = False
    return mask
