"""Fits a class model in passes over fixed-shape batches, so that groups of every size share compiled programs."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float

from cbnc_jax.coseg.class_model import ClassModel
from cbnc_jax.coseg.maps import border, pool, stretch
from cbnc_jax.coseg.relevance import embed, object_feature
from cbnc_jax.coseg.settings import RelevanceConfig
from cbnc_jax.features.backbone import Attention
from cbnc_jax.linalg import TINY, Moments, exact_matmul, merge_moments, power_iteration, unit, weighted_moments

DIRECTION_TOLERANCE = 1e-5

# Frames of one video agree almost perfectly; another photo of the same kind of thing should not be held to that.
_MAX_AGREEMENT = 0.7


class Batch(NamedTuple):
    features: Float[ArrayLike, "n h w d"]
    valid: Bool[ArrayLike, "n"]
    attention: Attention | None = None


class _Votes(NamedTuple):
    """Sums over photos, each weighted by how well it agrees with the rest."""

    weight: Float[Array, ""]
    squared_weight: Float[Array, ""]
    object: Float[Array, "d"]
    contrast: Float[Array, "d"]


def fit_class_model(
    features: Float[Array, "n h w d"],
    valid: Bool[Array, "n"] | None = None,
    config: RelevanceConfig | None = None,
    attention: Attention | None = None,
) -> ClassModel:
    """Photos that are not `valid` change nothing. Without `attention`, what is unlike the border counts as salient."""
    valid = jnp.ones(len(features), bool) if valid is None else valid
    return fit_batches([Batch(features, valid, attention)], config or RelevanceConfig())


def fit_batches(batches: Sequence[Batch], config: RelevanceConfig) -> ClassModel:
    images, summary = _total(_count_and_summary, batches)
    if config.method == "principal":
        mean, direction, residual = _principal_direction(batches)
        votes = _total(_vote, batches, mean, direction)
    else:
        mean, residual = jnp.zeros_like(summary), jnp.zeros_like(images)
        votes = _total(_vote, batches, mean, summary)
        for _ in range(config.rounds - 1):
            votes = _total(_vote, batches, mean, votes.object)
        direction = votes.contrast
    direction, prototype, agreement = _conclude(direction, votes)
    return ClassModel(mean, direction, prototype, agreement, images, residual, config.method)


def _principal_direction(batches: Sequence[Batch]) -> tuple[Array, Array, Array]:
    """Equations 1 and 7: the direction of most variance, signed so that most border patches lie behind the mean."""
    moments = functools.reduce(jax.jit(merge_moments), map(_moments, batches))
    direction, residual = _first_eigenvector(moments)
    ahead = _total(_border_balance, batches, moments.mean, direction)
    return moments.mean, jnp.where(ahead > 0, -direction, direction), residual


def _total(step: Callable[..., Any], batches: Sequence[Batch], *arguments: Array) -> Any:
    return functools.reduce(_add, (step(batch, *arguments) for batch in batches))


@jax.jit
def _add(a: Any, b: Any) -> Any:
    return jax.tree.map(jnp.add, a, b)


def _sum_valid(values: Array, batch: Batch) -> Array:
    return jnp.where(jnp.reshape(batch.valid, (-1,) + (1,) * (values.ndim - 1)), values, 0).sum(0)


@jax.jit
def _moments(batch: Batch) -> Moments:
    _, height, width, channels = jnp.shape(batch.features)
    weights = jnp.repeat(jnp.asarray(batch.valid, jnp.float32), height * width)
    return weighted_moments(jnp.asarray(batch.features, jnp.float32).reshape(-1, channels), weights)


@jax.jit
def _first_eigenvector(moments: Moments) -> tuple[Array, Array]:
    start = jax.random.normal(jax.random.key(0), moments.mean.shape, jnp.float32)
    pair = power_iteration(functools.partial(exact_matmul, moments.covariance), start, DIRECTION_TOLERANCE)
    return pair.vectors[0], pair.residuals[0] / (pair.values[0] + TINY)


@jax.jit
def _border_balance(batch: Batch, mean: Array, direction: Array) -> Array:
    rim = jnp.asarray(batch.features, jnp.float32)[:, border(*jnp.shape(batch.features)[1:3])]
    return _sum_valid(jnp.sign(exact_matmul(rim - mean[None, None], direction)).sum(1), batch)


@jax.jit
def _count_and_summary(batch: Batch) -> tuple[Array, Array]:
    directions = unit(jnp.asarray(batch.features, jnp.float32))
    summaries = _salient_feature(directions, batch) if batch.attention is None else batch.attention.summary
    return jnp.sum(batch.valid, dtype=jnp.float32), _sum_valid(unit(summaries), batch)


@jax.jit
def _vote(batch: Batch, mean: Array, guess: Array) -> _Votes:
    """Each photo offers what it has that is most like `guess`. A stranger has little, and so counts for little."""
    directions = embed(jnp.asarray(batch.features), mean)
    objects = object_feature(directions, guess)
    weights = jnp.square(jnp.maximum(exact_matmul(objects, unit(guess)), 1e-3))
    contrasts = _salient_feature(directions, batch) - directions.mean((1, 2))
    terms = weights, jnp.square(weights), weights[:, None] * objects, weights[:, None] * contrasts
    return _Votes(*(_sum_valid(term, batch) for term in terms))


def _salient_feature(directions: Float[Array, "n h w d"], batch: Batch) -> Float[Array, "n d"]:
    if batch.attention is None:
        surroundings = directions[:, border(*directions.shape[1:3])].mean(1)
        saliency = -jnp.sum(directions * surroundings[:, None, None], axis=-1)
    else:
        saliency = batch.attention.saliency
    return pool(directions, jax.nn.sigmoid(12 * (stretch(saliency) - 0.55)))


@jax.jit
def _conclude(direction: Array, votes: _Votes) -> tuple[Array, Array, Array]:
    # A photo agrees with itself, so only pairs of different photos say what to expect of a new one.
    pairs = jnp.square(votes.weight) - votes.squared_weight
    length = jnp.linalg.norm(votes.object)
    between = (jnp.square(length) - votes.squared_weight) / jnp.maximum(pairs, TINY)
    expected = jnp.where(pairs > 1e-3 * votes.squared_weight, between * votes.weight / (length + TINY), 0)
    return unit(direction), unit(votes.object), jnp.clip(expected, 0, _MAX_AGREEMENT)
