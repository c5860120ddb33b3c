"""The method `recurring`: each photo votes for what is salient in it. It needs no trained weights."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from cbnc_jax.coseg.relevance import MAX_AGREEMENT, embed, object_feature, pool, recurring_relevance, step, stretch
from cbnc_jax.coseg.sums import FeatureBatch, total
from cbnc_jax.linalg import TINY, exact_matmul, unit
from cbnc_jax.runtime.compiled import Kept

# A photo's own vote counts a little, so that a single photo still has a guide.
_SELF_WEIGHT = 0.1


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
        votes = total(map(_sum, batches, cast, strict=True))
        cast = [_revise(batch, mean, own, votes, weight) for batch, own in zip(batches, cast, strict=True)]
    return _conclude(total(map(_sum, batches, cast, strict=True)))


@Kept
def _sum(batch: FeatureBatch, cast: Votes) -> Votes:
    return jax.tree.map(batch.sum_valid, cast)


@Kept
def _first_votes(batch: FeatureBatch, mean: Array, guess: Array | None) -> Votes:
    ones = jnp.ones(len(batch.valid), jnp.float32)
    if guess is not None:
        return Votes(ones, ones, jnp.outer(ones, guess), jnp.outer(ones, guess))
    directions = embed(batch.features, mean)
    salient = pool(directions, _salient(directions, batch))
    objects = unit(salient if batch.attention is None else batch.attention.summary)
    return Votes(ones, ones, objects, salient - pool(directions, jnp.ones(directions.shape[:3], jnp.float32)))


@Kept
def _revise(batch: FeatureBatch, mean: Array, own: Votes, votes: Votes, prototype_weight: float) -> Votes:
    def one_photo(directions: Float[Array, "h w d"], salient: Float[Array, "h w"], own: Votes) -> Votes:
        others = jax.tree.map(lambda everyone, mine: everyone - (1 - _SELF_WEIGHT) * mine, votes, own)
        recurs = step(recurring_relevance(directions, others.contrast, others.object, prototype_weight), 0.45)
        recurs = jnp.where(votes.weight > own.weight, recurs, 1)  # Unless there are no others.
        contrast = pool(directions, salient * recurs) - pool(directions, jnp.ones_like(salient))
        found = object_feature(directions, others.object)
        weight = jnp.square(jnp.maximum(exact_matmul(found, unit(votes.object)), 1e-3))
        return Votes(weight, jnp.square(weight), weight * found, weight * contrast)

    directions = embed(batch.features, mean)
    return jax.vmap(one_photo)(directions, _salient(directions, batch), own)


def _salient(directions: Float[Array, "n h w d"], batch: FeatureBatch) -> Float[Array, "n h w"]:
    return step(stretch(batch.saliency(directions)), 0.65)


@Kept
def _conclude(votes: Votes) -> tuple[Array, Array, Array]:
    # A photo agrees with itself, so only pairs of different photos say what to expect of a new one.
    pairs = jnp.square(votes.weight) - votes.squared_weight
    length = jnp.linalg.norm(votes.object)
    has_pairs = pairs > 1e-3 * votes.squared_weight
    between = (jnp.square(length) - votes.squared_weight) / jnp.where(has_pairs, pairs, 1)
    expected = jnp.where(has_pairs, between * votes.weight / (length + TINY), 0)
    return unit(votes.contrast), unit(votes.object), jnp.clip(expected, 0, MAX_AGREEMENT)
