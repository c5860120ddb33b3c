"""Arithmetic that stays float32 on every device."""

import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float

TINY = 1e-30


def exact_matmul(a: ArrayLike, b: ArrayLike) -> Array:
    """GPUs and TPUs round a plain `@` to as few as 8 bits, enough to flip the sign of a small eigenvalue."""
    return jnp.matmul(a, b, precision="highest")


def unit(vectors: Float[Array, "*batch d"]) -> Float[Array, "*batch d"]:
    """Scales the last axis to length one. Zero stays zero."""
    return vectors / jnp.sqrt(jnp.square(vectors).sum(-1, keepdims=True) + TINY)
