"""Finds the object that recurs, by voting.

Each photo offers an object and a contrast, at first from what is salient in it. Then it looks again, at what the other
photos offer, and keeps only what resembles that. A stranger has little that does, and so counts for little.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from cbnc_jax.coseg.batches import Batch, total
from cbnc_jax.coseg.maps import border, pool, stretch
from cbnc_jax.coseg.relevance import embed, object_feature, recurring_relevance
from cbnc_jax.linalg import TINY, exact_matmul, unit

# A photo keeps a little of its own say, so that a lone one still has a guide.
_OWN_SAY = 0.1

# Frames of one video agree almost perfectly; another photo of the same kind of thing should not be held to that.
_MAX_AGREEMENT = 0.7


class Votes(NamedTuple):
    """Of each photo, or summed. `object` and `contrast` are multiplied by `weight` already."""

    weight: Float[Array, "*n"]
    squared_weight: Float[Array, "*n"]
    object: Float[Array, "*n d"]
    contrast: Float[Array, "*n d"]


def hold_vote(
    batches: Sequence[Batch], mean: Float[Array, "d"], guess: Float[Array, "d"] | None, rounds: int, weight: float
) -> tuple[Float[Array, "d"], Float[Array, "d"], Float[Array, ""]]:
    """Returns the direction, the prototype, and the agreement to expect. A `guess` replaces the first offers."""
    offers = [_first_offers(batch, mean, guess) for batch in batches]
    for _ in range(rounds):
        votes = total(map(_sum, batches, offers))
        offers = [_revise(batch, mean, own, votes, weight) for batch, own in zip(batches, offers, strict=True)]
    return _conclude(total(map(_sum, batches, offers)))


@jax.jit
def _sum(batch: Batch, offers: Votes) -> Votes:
    return jax.tree.map(batch.sum_valid, offers)


@jax.jit
def _first_offers(batch: Batch, mean: Array, guess: Array | None) -> Votes:
    ones = jnp.ones(len(batch.valid), jnp.float32)
    if guess is not None:
        return Votes(ones, ones, jnp.outer(ones, guess), jnp.outer(ones, guess))
    directions = embed(batch.features, mean)
    salient = pool(directions, _salient(directions, batch))
    objects = unit(salient if batch.attention is None else batch.attention.summary)
    return Votes(ones, ones, objects, salient - pool(directions, jnp.ones(directions.shape[:3], jnp.float32)))


@jax.jit
def _revise(batch: Batch, mean: Array, own: Votes, votes: Votes, prototype_weight: float) -> Votes:
    def one_photo(directions: Float[Array, "h w d"], salient: Float[Array, "h w"], own: Votes) -> Votes:
        others = jax.tree.map(lambda everyone, mine: everyone - (1 - _OWN_SAY) * mine, votes, own)
        recurs = _step(recurring_relevance(directions, others.contrast, others.object, prototype_weight), 0.45)
        recurs = jnp.where(votes.weight > own.weight, recurs, 1)  # Unless there are no others.
        contrast = pool(directions, salient * recurs) - pool(directions, jnp.ones_like(salient))
        found = object_feature(directions, others.object)
        weight = jnp.square(jnp.maximum(exact_matmul(found, unit(votes.object)), 1e-3))
        return Votes(weight, jnp.square(weight), weight * found, weight * contrast)

    directions = embed(batch.features, mean)
    return jax.vmap(one_photo)(directions, _salient(directions, batch), own)


def _salient(directions: Float[Array, "n h w d"], batch: Batch) -> Float[Array, "n h w"]:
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
    between = (jnp.square(length) - votes.squared_weight) / jnp.maximum(pairs, TINY)
    expected = jnp.where(pairs > 1e-3 * votes.squared_weight, between * votes.weight / (length + TINY), 0)
    return unit(votes.contrast), unit(votes.object), jnp.clip(expected, 0, _MAX_AGREEMENT)
