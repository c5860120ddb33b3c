"""The biased normalized cut (equations 4 to 6 of the paper), on the Lanczos solver.

Where the paper's sum is undefined, this departs from it:
- An eigenvalue at or below gamma would get a negative weight and invert the mask. Here it gets the largest weight.
- The search starts from the seeds, so of several components the seeded ones are found, however many there are.
- A graph in which all patches are alike has no cut.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from cbnc_jax.coseg.maps import stretch
from cbnc_jax.coseg.settings import CutConfig
from cbnc_jax.linalg import TINY, Eigenpairs, exact_matmul, lanczos, unit
from cbnc_jax.linalg.eigen import MatVec

# Eigenvalues of the normalised affinity below this are rounding, not structure.
_NO_STRUCTURE = 1e-4


class Cut(NamedTuple):
    """`eigenvalues` are those of equation 5, smallest first. `residual` is relative; see `CutConfig.tolerance`."""

    vector: Float[Array, "*n h w"]
    eigenvalues: Float[Array, "*n k"]
    residual: Float[Array, "*n"]


def biased_cut(
    features: Float[Array, "h w d"],
    seeds: Float[Array, "h w"],
    config: CutConfig | None = None,
    colours: Float[Array, "h w 3"] | None = None,
) -> Cut:
    """The vector is high on the part of the graph that holds the seeds, and zero if there are none."""
    config = config or CutConfig()
    matvec, root_degree = normalised(affinity(features, config, colours))
    start = root_degree * seeds.ravel()
    pairs = _spectrum(matvec, root_degree, start, config.eigenvectors or config.steps, config.steps)
    overlaps = exact_matmul(pairs.vectors, start) * (pairs.values[0] > _NO_STRUCTURE)
    weights = overlaps / jnp.maximum(1 - pairs.values - config.gamma, max(abs(config.gamma), 1e-6))
    vector = exact_matmul(weights, pairs.vectors)
    if config.eigenvectors:  # Each pair must be right. In their sum, the errors of wrong ones would cancel.
        error = weights * pairs.residuals
    else:  # With all pairs, this is the residual of a linear system.
        error = matvec(vector) - exact_matmul(weights * pairs.values, pairs.vectors)
    residual = jnp.linalg.norm(error) / (jnp.linalg.norm(vector) + TINY)
    return Cut((vector / root_degree).reshape(seeds.shape), 1 - pairs.values, residual)


def normalized_cut(
    features: Float[Array, "h w d"], config: CutConfig | None = None, colours: Float[Array, "h w 3"] | None = None
) -> Cut:
    """The cut without seeds. As in TokenCut, the object is the side that holds the most extreme patch."""
    config = config or CutConfig()
    matvec, root_degree = normalised(affinity(features, config, colours))
    pair = _spectrum(matvec, root_degree, jax.random.normal(jax.random.key(0), root_degree.shape), 1, config.steps)
    vector = pair.vectors[0] / root_degree * (pair.values[0] > _NO_STRUCTURE)
    vector *= jnp.sign(vector[jnp.abs(vector).argmax()])
    return Cut(vector.reshape(features.shape[:2]), 1 - pair.values, pair.residuals[0])


def coarse_mask(vector: Float[Array, "h w"], config: CutConfig | None = None) -> Float[Array, "h w"]:
    """A soft mask from a cut's vector, with the outline at one half."""
    config = config or CutConfig()
    height = stretch(vector)
    level = config.threshold + config.threshold_per_mean * height.mean()
    return jax.nn.sigmoid(config.gain * (height - level)) * height.max()


def affinity(
    features: Float[Array, "h w d"], config: CutConfig, colours: Float[Array, "h w 3"] | None = None
) -> Float[Array, "t t"]:
    """Equation 4, or the soft graph, which also parts patches of unlike colour."""
    directions = unit(features.reshape(-1, features.shape[-1]).astype(jnp.float32))
    cosine = exact_matmul(directions, directions.T)
    if config.graph == "binary":
        return jnp.where(cosine >= config.tau, 1.0, config.epsilon)
    distance = config.sharpness * (1 - cosine)
    if colours is not None:
        distance += config.colour_sharpness * sum(jnp.square(c[:, None] - c[None]) for c in colours.reshape(-1, 3).T)
    # Without a link to itself, even an unusual patch must side with its nearest neighbours.
    return jnp.where(jnp.eye(len(cosine), dtype=bool), 0, jnp.exp(-distance)) + config.epsilon


def normalised(weights: Float[Array, "t t"]) -> tuple[MatVec, Float[Array, "t"]]:
    """D^-1/2 E D^-1/2, whose eigenpair (1 - lambda, D^1/2 y) solves equation 5, and the diagonal of D^1/2."""
    root_degree = jnp.sqrt(weights.sum(1))
    return lambda vector: exact_matmul(weights, vector / root_degree) / root_degree, root_degree


def _spectrum(matvec: MatVec, root_degree: Array, start: Array, count: int, steps: int) -> Eigenpairs:
    return lanczos(matvec, start, count, steps, deflate=unit(root_degree)[None])
