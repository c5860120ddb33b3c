"""The biased normalized cut (equations 4 to 6 of the paper), on the Lanczos solver.

Where the paper's sum is undefined, this departs from it:
- An eigenvalue at or below gamma would get a negative weight and invert the mask. Here it gets the largest weight.
- The search starts from the seeds, so of several components the seeded ones are found, however many there are.
- A graph in which all patches are alike has no cut.

The sum over all eigenvectors solves a linear system, which a negative gamma makes positive definite. That is the
`default` preset's cut, and it has a gradient: one more solve of the same system.
"""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from cbnc_jax.coseg.relevance import stretch
from cbnc_jax.coseg.settings import PRESETS, CutConfig
from cbnc_jax.errors import UsageError
from cbnc_jax.linalg import TINY, exact_matmul, no_gradient, unit
from cbnc_jax.linalg.eigen import Eigenpairs, lanczos

GraphInput = Float[ArrayLike, "h w d"] | Float[ArrayLike, "t t"]  # Features, or affinities with patches row by row.
Colours = Float[Array, "h w 3"] | None
_Solved = tuple[Array, tuple[Array, Array]]  # The vector, with the normalised affinity's eigenvalues and the residual.

# Eigenvalues of the normalised affinity below this are rounding, not structure.
_NO_STRUCTURE = 1e-4
_USE_DEFAULT = 'use the cut of PRESETS["default"].cut'


class Cut(NamedTuple):
    """`eigenvalues` are those of equation 5, smallest first. `residual` is relative; see `CutConfig.tolerance`."""

    vector: Float[Array, "..."]
    eigenvalues: Float[Array, "*n k"]
    residual: Float[Array, "*n"]


def biased_cut(
    features: GraphInput, seeds: Float[ArrayLike, "*grid"], config: CutConfig | None = None, colours: Colours = None
) -> Cut:
    """The vector is high on the part of the graph that holds the seeds, and zero if there are none."""
    config = config or CutConfig()
    weights, bias = affinity(features, config, colours), jnp.ravel(seeds)
    if len(bias) != len(weights):
        raise UsageError(f"there are {len(bias)} seeds for {len(weights)} patches; give one for each")
    root_degree = _root_degree(weights)
    if config.eigenvectors or config.gamma >= 0:
        why = f"a sum of some eigenvectors, or with a gamma of 0 or more, has no gradient; {_USE_DEFAULT}"
        weights, start = no_gradient((weights, root_degree * bias), why)
        vector, (values, residual) = _spectral_sum(weights, root_degree, start, config)
    else:
        vector, (values, residual) = _solution(weights, root_degree, bias, config)
    has_cut = values[0] > _NO_STRUCTURE
    return Cut((has_cut * vector / root_degree).reshape(jnp.shape(seeds)), 1 - values, has_cut * residual)


def soft_biased_cut(
    features: GraphInput, seeds: Float[ArrayLike, "*grid"], config: CutConfig | None = None, colours: Colours = None
) -> Float[Array, "*grid"]:
    """The vector of `biased_cut` under the `default` preset, differentiable in the features, seeds and colours."""
    config = config or PRESETS["default"].cut
    if config.graph != "soft" or config.gamma >= 0:
        raise UsageError(f"graph is {config.graph} and gamma {config.gamma}; this cut needs soft, and a gamma below 0")
    return biased_cut(features, seeds, dataclasses.replace(config, eigenvectors=None), colours).vector


def normalized_cut(features: GraphInput, config: CutConfig | None = None, colours: Colours = None) -> Cut:
    """The cut without seeds. As in TokenCut, the object is the side that holds the most extreme patch."""
    config = config or CutConfig()
    weights = no_gradient(affinity(features, config, colours), f"the plain cut has no gradient; {_USE_DEFAULT}")
    root_degree = _root_degree(weights)
    pair = _spectrum(weights, root_degree, jax.random.normal(jax.random.key(0), root_degree.shape), 1, config.steps)
    vector = pair.vectors[0] / root_degree * (pair.values[0] > _NO_STRUCTURE)
    vector *= jnp.sign(vector[jnp.abs(vector).argmax()])
    return Cut(vector.reshape(jnp.shape(features)[:-1]), 1 - pair.values, pair.residuals[0])


def coarse_mask(vector: Float[Array, "h w"], config: CutConfig | None = None) -> Float[Array, "h w"]:
    """A soft mask from a cut's vector, with the outline at one half."""
    config = config or CutConfig()
    height = stretch(vector)
    level = config.threshold + config.threshold_per_mean * height.mean()
    return jax.nn.sigmoid(config.gain * (height - level)) * height.max()


def affinity(features: GraphInput, config: CutConfig, colours: Colours = None) -> Float[Array, "t t"]:
    """Equation 4, or the soft graph, which also parts patches of unlike colour. A matrix is only made symmetric."""
    given = jnp.asarray(features, jnp.float32)
    if given.ndim == 2 and given.shape[0] == given.shape[1]:
        return (given + given.T) / 2
    if given.ndim != 3:
        raise UsageError(f"shape {given.shape} is neither features, [rows, columns, d], nor a square affinity matrix")
    directions = unit(given.reshape(-1, given.shape[-1]))
    cosine = exact_matmul(directions, directions.T)
    if config.graph == "binary":
        cosine = no_gradient(cosine, f"the paper's graph is a threshold, which has no gradient; {_USE_DEFAULT}")
        return jnp.where(cosine >= config.tau, 1.0, config.epsilon)
    distance = config.sharpness * (1 - cosine)
    if colours is not None:
        distance += config.colour_sharpness * sum(jnp.square(c[:, None] - c[None]) for c in colours.reshape(-1, 3).T)
    # Without a link to itself, even an unusual patch must side with its nearest neighbours.
    return jnp.where(jnp.eye(len(cosine), dtype=bool), 0, jnp.exp(-distance)) + config.epsilon


def _solution(weights: Array, root_degree: Array, seeds: Array, config: CutConfig) -> _Solved:
    """The sum over all eigenvectors but the constant one, which centring the seeds leaves out."""
    constant = unit(root_degree)

    def system(vector: Array) -> Array:
        return (1 - config.gamma) * vector - _normalised(weights, root_degree, vector)

    def solve(_: object, target: Array) -> _Solved:
        vector, diagnostics = _spectral_sum(weights, root_degree, target, config)
        return vector - constant * exact_matmul(constant, target) / config.gamma, diagnostics

    shifted = seeds - jax.lax.stop_gradient(seeds.min())  # So that equal seeds leave zero, and not rounding noise.
    centred = shifted - jnp.average(shifted, weights=jnp.square(root_degree))
    return jax.lax.custom_linear_solve(system, root_degree * centred, solve, symmetric=True, has_aux=True)


@functools.partial(jax.jit, static_argnums=3)
def _spectral_sum(weights: Array, root_degree: Array, start: Array, config: CutConfig) -> _Solved:
    """Equation 6."""
    pairs = _spectrum(weights, root_degree, start, config.eigenvectors or config.steps, config.steps)
    gaps = jnp.maximum(1 - pairs.values - config.gamma, max(abs(config.gamma), 1e-6))
    shares = exact_matmul(pairs.vectors, start) / gaps
    vector = exact_matmul(shares, pairs.vectors)
    if config.eigenvectors:  # Each pair must be right. In their sum, the errors of wrong ones would cancel.
        error = shares * pairs.residuals
    else:  # With all pairs, this is the residual of the linear system.
        error = _normalised(weights, root_degree, vector) - exact_matmul(shares * pairs.values, pairs.vectors)
    return vector, (pairs.values, jnp.linalg.norm(error) / (jnp.linalg.norm(vector) + TINY))


def _spectrum(weights: Array, root_degree: Array, start: Array, count: int, steps: int) -> Eigenpairs:
    return lanczos(functools.partial(_normalised, weights, root_degree), start, count, steps, unit(root_degree)[None])


def _normalised(weights: Float[Array, "t t"], root_degree: Float[Array, "t"], vector: Float[Array, "t"]) -> Array:
    """The product with D^-1/2 E D^-1/2, whose eigenpair (1 - lambda, D^1/2 y) solves equation 5."""
    return exact_matmul(weights, vector / root_degree) / root_degree


def _root_degree(weights: Float[Array, "t t"]) -> Float[Array, "t"]:
    """In a caller's graph, a patch may have no link."""
    degree = weights.sum(1)
    return jnp.sqrt(jnp.where(degree > 0, degree, 1e-6 * degree.max() + TINY))
