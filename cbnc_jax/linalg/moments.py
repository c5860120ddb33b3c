"""Mean and covariance, accumulated batch by batch."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from cbnc_jax.linalg import TINY, exact_matmul


class Moments(NamedTuple):
    weight: Float[Array, ""]
    mean: Float[Array, "d"]
    scatter: Float[Array, "d d"]

    @property
    def covariance(self) -> Float[Array, "d d"]:
        return self.scatter / jnp.maximum(self.weight, TINY)

    def solve(self, target: Float[Array, "k"], ridge: ArrayLike) -> Float[Array, "k"]:
        """With the covariance of the first k coordinates, and `ridge` added to its diagonal."""
        covariance = self.covariance[: len(target), : len(target)]
        return jax.scipy.sparse.linalg.cg(lambda x: exact_matmul(covariance, x) + ridge * x, target, maxiter=64)[0]


def weighted_moments(points: Float[Array, "n d"], weights: Float[Array, "n"]) -> Moments:
    """A point of weight zero changes nothing, whatever it holds."""
    points = jnp.where(weights[:, None] > 0, points, 0)
    mean = exact_matmul(weights, points) / jnp.maximum(weights.sum(), TINY)
    centred = (points - mean[None]) * jnp.sqrt(weights)[:, None]
    return Moments(weights.sum(), mean, exact_matmul(centred.T, centred))


def merge_moments(a: Moments, b: Moments) -> Moments:
    """Chan's update: summing raw squares would cancel badly in float32."""
    weight, shift = a.weight + b.weight, b.mean - a.mean
    share = b.weight / jnp.maximum(weight, TINY)
    return Moments(weight, a.mean + share * shift, a.scatter + b.scatter + a.weight * share * jnp.outer(shift, shift))
