"""The paper's class direction (equations 1 and 7)."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from cbnc_jax.coseg.batches import Batch, total
from cbnc_jax.coseg.maps import border
from cbnc_jax.linalg import TINY, Moments, exact_matmul, merge_moments, power_iteration, weighted_moments

TOLERANCE = 1e-5


def principal_direction(batches: Sequence[Batch]) -> tuple[Float[Array, "d"], Float[Array, "d"], Float[Array, ""]]:
    """The mean, the direction of most variance, and its residual. Most border patches lie behind the mean."""
    moments = total(map(_moments, batches), _merge)
    direction, residual = _first_eigenvector(moments)
    ahead = total(_border_balance(batch, moments.mean, direction) for batch in batches)
    return moments.mean, jnp.where(ahead > 0, -direction, direction), residual


_merge = jax.jit(merge_moments)


@jax.jit
def _moments(batch: Batch) -> Moments:
    _, height, width, channels = batch.features.shape
    weights = jnp.repeat(batch.valid.astype(jnp.float32), height * width)
    return weighted_moments(batch.features.astype(jnp.float32).reshape(-1, channels), weights)


@jax.jit
def _first_eigenvector(moments: Moments) -> tuple[Float[Array, "d"], Float[Array, ""]]:
    start = jax.random.normal(jax.random.key(0), moments.mean.shape, jnp.float32)
    pair = power_iteration(functools.partial(exact_matmul, moments.covariance), start, TOLERANCE)
    return pair.vectors[0], pair.residuals[0] / (pair.values[0] + TINY)


@jax.jit
def _border_balance(batch: Batch, mean: Float[Array, "d"], direction: Float[Array, "d"]) -> Float[Array, ""]:
    rim = batch.features[:, border(*batch.features.shape[1:3])].astype(jnp.float32)
    return batch.sum_valid(jnp.sign(exact_matmul(rim - mean[None, None], direction)).sum(1))
