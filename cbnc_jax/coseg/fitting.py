"""Fits a class model to a group's features, in passes over fixed-shape batches."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from cbnc_jax.coseg.class_model import ClassModel
from cbnc_jax.coseg.relevance import border, embed, object_feature, pool, recurring_relevance, stretch
from cbnc_jax.coseg.settings import RelevanceConfig
from cbnc_jax.features.extractor import Attention
from cbnc_jax.linalg import TINY, exact_matmul, no_gradient, unit
from cbnc_jax.linalg.eigen import power_iteration
from cbnc_jax.linalg.moments import Moments, merge_moments, weighted_moments

TOLERANCE = 1e-5

# A photo's own vote counts a little, so that a single photo still has a guide.
_SELF_WEIGHT = 0.1

# Frames of one video agree almost perfectly; another photo of the same kind of thing should not be held to that.
_MAX_AGREEMENT = 0.7


class FeatureBatch(NamedTuple):
    features: Float[Array, "n h w d"]
    valid: Bool[Array | np.ndarray, "n"]
    attention: Attention | None = None

    def sum_valid(self, values: Float[Array, "n ..."]) -> Array:
        """Padding changes nothing, whatever it holds."""
        return jnp.where(self.valid.reshape(-1, *[1] * (values.ndim - 1)), values, 0).sum(0)


@jax.jit
def _add(a: Any, b: Any) -> Any:
    return jax.tree.map(jnp.add, a, b)


@jax.jit
def _zero(like: Any) -> Any:
    return jax.tree.map(lambda leaf: 0 * leaf, like)


def total(pytrees: Iterable[Any], add: Callable[[Any, Any], Any] = _add) -> Any:
    """Starts from zero, so that a group of one batch compiles all that a larger one needs."""
    first = next(rest := iter(pytrees))
    return functools.reduce(add, rest, add(_zero(first), first))


def fit_class_model(
    features: Float[Array, "n h w d"],
    valid: Bool[Array, "n"] | None = None,
    config: RelevanceConfig | None = None,
    attention: Attention | None = None,
) -> ClassModel:
    """By the paper's method, unless `config` says otherwise. Photos that are not `valid` change nothing."""
    valid = jnp.ones(len(features), bool) if valid is None else valid
    return fit_batches([FeatureBatch(features, valid, attention)], config or RelevanceConfig())


def fit_batches(batches: Sequence[FeatureBatch], config: RelevanceConfig) -> ClassModel:
    images = total(jnp.sum(batch.valid, dtype=jnp.float32) for batch in batches)
    if config.method == "principal":
        mean, direction, residual = principal_direction(batches)
        # The paper has no presence score; one round of votes supplies what that needs.
        _, prototype, agreement = hold_vote(batches, mean, direction, 1, config.prototype_weight)
    else:
        mean, residual = jnp.zeros(batches[0].features.shape[-1], jnp.float32), jnp.zeros_like(images)
        direction, prototype, agreement = hold_vote(batches, mean, None, config.rounds, config.prototype_weight)
    return ClassModel(mean, direction, prototype, agreement, images, residual, config.method)


def principal_direction(
    batches: Sequence[FeatureBatch],
) -> tuple[Float[Array, "d"], Float[Array, "d"], Float[Array, ""]]:
    """Equations 1 and 7: the mean, the direction of most variance, and its residual. The border lies behind."""
    moments = total(map(_moments, batches), _merge)
    direction, residual = _first_eigenvector(moments)
    ahead = total(_border_balance(batch, moments.mean, direction) for batch in batches)
    return moments.mean, jnp.where(ahead > 0, -direction, direction), residual


_merge = jax.jit(merge_moments)


@jax.jit
def _moments(batch: FeatureBatch) -> Moments:
    _, height, width, channels = batch.features.shape
    weights = jnp.repeat(batch.valid.astype(jnp.float32), height * width)
    return weighted_moments(batch.features.astype(jnp.float32).reshape(-1, channels), weights)


@jax.jit
def _first_eigenvector(moments: Moments) -> tuple[Float[Array, "d"], Float[Array, ""]]:
    moments = no_gradient(moments, 'power iteration has no gradient; fit with PRESETS["default"].relevance')
    start = jax.random.normal(jax.random.key(0), moments.mean.shape, jnp.float32)
    pair = power_iteration(functools.partial(exact_matmul, moments.covariance), start, TOLERANCE)
    return pair.vectors[0], pair.residuals[0] / (pair.values[0] + TINY)


@jax.jit
def _border_balance(batch: FeatureBatch, mean: Float[Array, "d"], direction: Float[Array, "d"]) -> Float[Array, ""]:
    rim = batch.features[:, border(*batch.features.shape[1:3])].astype(jnp.float32)
    return batch.sum_valid(jnp.sign(exact_matmul(rim - mean[None, None], direction)).sum(1))


class Votes(NamedTuple):
    """Of each photo, or summed. `object` and `contrast` are multiplied by `weight` already."""

    weight: Float[Array, "*n"]
    squared_weight: Float[Array, "*n"]
    object: Float[Array, "*n d"]
    contrast: Float[Array, "*n d"]


def hold_vote(
    batches: Sequence[FeatureBatch],
    mean: Float[Array, "d"],
    guess: Float[Array, "d"] | None,
    rounds: int,
    weight: float,
) -> tuple[Float[Array, "d"], Float[Array, "d"], Float[Array, ""]]:
    """Returns the direction, the prototype, and the agreement to expect. A `guess` replaces the first votes.

    Each photo votes for an object and a contrast, at first from what is salient in it. Then it keeps only what
    resembles the other photos' votes. An outlier has little that does, and so counts for little.
    """
    cast = [_first_votes(batch, mean, guess) for batch in batches]
    for _ in range(rounds):
        votes = total(map(_sum, batches, cast))
        cast = [_revise(batch, mean, own, votes, weight) for batch, own in zip(batches, cast, strict=True)]
    return _conclude(total(map(_sum, batches, cast)))


@jax.jit
def _sum(batch: FeatureBatch, cast: Votes) -> Votes:
    return jax.tree.map(batch.sum_valid, cast)


@jax.jit
def _first_votes(batch: FeatureBatch, mean: Array, guess: Array | None) -> Votes:
    ones = jnp.ones(len(batch.valid), jnp.float32)
    if guess is not None:
        return Votes(ones, ones, jnp.outer(ones, guess), jnp.outer(ones, guess))
    directions = embed(batch.features, mean)
    salient = pool(directions, _salient(directions, batch))
    objects = unit(salient if batch.attention is None else batch.attention.summary)
    return Votes(ones, ones, objects, salient - pool(directions, jnp.ones(directions.shape[:3], jnp.float32)))


@jax.jit
def _revise(batch: FeatureBatch, mean: Array, own: Votes, votes: Votes, prototype_weight: float) -> Votes:
    def one_photo(directions: Float[Array, "h w d"], salient: Float[Array, "h w"], own: Votes) -> Votes:
        others = jax.tree.map(lambda everyone, mine: everyone - (1 - _SELF_WEIGHT) * mine, votes, own)
        recurs = _step(recurring_relevance(directions, others.contrast, others.object, prototype_weight), 0.45)
        recurs = jnp.where(votes.weight > own.weight, recurs, 1)  # Unless there are no others.
        contrast = pool(directions, salient * recurs) - pool(directions, jnp.ones_like(salient))
        found = object_feature(directions, others.object)
        weight = jnp.square(jnp.maximum(exact_matmul(found, unit(votes.object)), 1e-3))
        return Votes(weight, jnp.square(weight), weight * found, weight * contrast)

    directions = embed(batch.features, mean)
    return jax.vmap(one_photo)(directions, _salient(directions, batch), own)


def _salient(directions: Float[Array, "n h w d"], batch: FeatureBatch) -> Float[Array, "n h w"]:
    """Where the class token looks; without one, what is unlike the border."""
    if batch.attention is not None:
        return _step(stretch(batch.attention.saliency), 0.65)
    surroundings = directions[:, border(*directions.shape[1:3])].mean(1)
    return _step(stretch(-jnp.sum(directions * surroundings[:, None, None], axis=-1)), 0.65)


def _step(values: Array, level: float) -> Array:
    return jax.nn.sigmoid(12 * (values - level))


@jax.jit
def _conclude(votes: Votes) -> tuple[Array, Array, Array]:
    # A photo agrees with itself, so only pairs of different photos say what to expect of a new one.
    pairs = jnp.square(votes.weight) - votes.squared_weight
    length = jnp.linalg.norm(votes.object)
    has_pairs = pairs > 1e-3 * votes.squared_weight
    between = (jnp.square(length) - votes.squared_weight) / jnp.where(has_pairs, pairs, 1)
    expected = jnp.where(has_pairs, between * votes.weight / (length + TINY), 0)
    return unit(votes.contrast), unit(votes.object), jnp.clip(expected, 0, _MAX_AGREEMENT)
