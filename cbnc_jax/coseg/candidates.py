"""The method `object`: of the things that recur in a group, the one that is most like an object.

A vote from what is salient ends on a mixture of such things, or on the scene. Here many candidates each climb to one
thing that recurs, and only then are they compared.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from cbnc_jax.coseg.relevance import MAX_AGREEMENT, object_feature, pool, step, stretch
from cbnc_jax.coseg.settings import RelevanceConfig
from cbnc_jax.coseg.sums import FeatureBatch, merged, padded, total
from cbnc_jax.linalg import TINY, exact_matmul, unit
from cbnc_jax.linalg.moments import Moments, weighted_moments
from cbnc_jax.models import folding
from cbnc_jax.runtime.compiled import Kept

_CANDIDATES = 32
_CENTRING = 0.5  # The share of the group's mean that is taken off. With none, all candidates climb to the scene.
_OBJECTNESS = 0.8  # The weight of its log odds, against the saliency in standard deviations.
_FRAMING = 4.0  # People aim at what they mean: the middle of a side counts one deviation less than the centre.
_RIDGE = 2e-3
_COPY = 0.95  # The cosine between two photos' mean features at which they count half as one photo.

Weights = Float[Array, "n"]
Directions = Float[Array, "k d"]


class Support(NamedTuple):
    """Of each candidate, summed over photos: the patches that are most like it, and how object-like its region is."""

    found: Directions
    prior: Float[Array, "k"]


def choose_object(
    batches: Sequence[FeatureBatch], config: RelevanceConfig
) -> tuple[Float[Array, "d"], Float[Array, "d"], Float[Array, ""]]:
    """Returns the direction, the prototype, and the agreement to expect."""
    means = padded([*map(_photo_means, batches)])
    weights, mean = _weigh(means)
    weighted = list(zip(batches, weights, strict=False))
    chosen, _ = _search(weighted, mean, config)
    contrasts, objects = zip(*(_extent(*each, mean, chosen) for each in weighted), strict=True)
    direction, prototype, agreement = _conclude(
        total(contrasts), chosen, padded(objects), means, config.prototype_weight
    )
    if batches[0].attention and batches[0].attention.objectness is not None:
        direction = _lifted(direction, merged(_left_out(*each, direction) for each in weighted))
    return direction, prototype, agreement


def recurring_things(batches: Sequence[FeatureBatch], config: RelevanceConfig) -> Directions:
    """All the candidates, best first. Many end on the same thing."""
    weights, mean = _weigh(padded([*map(_photo_means, batches)]))
    return _search(list(zip(batches, weights, strict=False)), mean, config)[1]


def _search(
    weighted: Sequence[tuple[FeatureBatch, Weights]], mean: Array, config: RelevanceConfig
) -> tuple[Array, Directions]:
    support = total(_start(*each, mean) for each in weighted)
    for _ in range(config.rounds + 2):
        support = total([_climb(*each, mean, support.found) for each in weighted])
    return _ranked(support, config.recurrence_weight)


@Kept
def _photo_means(batch: FeatureBatch) -> Float[Array, "n d"]:
    return batch.keep_valid(_directions(batch).mean((1, 2)))


@Kept
def _weigh(means: list[Float[Array, "n d"]]) -> tuple[list[Weights], Float[Array, "d"]]:
    """Near-copies of a photo share one vote. Returns each batch's weights, and what to take off every feature."""
    weights = _share_of_vote(_copies(means))
    mean = exact_matmul(weights, jnp.concatenate(means)) / (weights.sum() + TINY)
    return jnp.split(weights, len(means)), _CENTRING * mean


@Kept
def _start(batch: FeatureBatch, weights: Weights, mean: Array) -> Support:
    """Each candidate leans along a random direction of its own, the same in every photo and in every run."""
    centred = _directions(batch, mean)
    leanings = np.random.default_rng(0).standard_normal((_CANDIDATES, len(mean)), np.float32)
    logits = 2 * _standardised(object_prior(batch))[:, None] + 4 * _standardised(_cosines(centred, leanings))
    return _support(batch, weights, centred, jax.nn.softmax(logits, (2, 3)), jnp.zeros(logits.shape[:2], jnp.float32))


@Kept
def _climb(batch: FeatureBatch, weights: Weights, mean: Array, candidates: Directions) -> Support:
    """Mean shift in which every photo has one say, however large the thing is in it."""
    centred = _directions(batch, mean)
    likeness = stretch(_cosines(centred, unit(candidates)))
    regions = step(likeness, 0.75)
    prior = jnp.sum(regions * object_prior(batch)[:, None], (2, 3)) / regions.sum((2, 3))
    return _support(batch, weights, centred, jnp.exp(likeness / 0.08), prior)


@Kept
def _ranked(support: Support, recurrence_weight: float) -> tuple[Float[Array, "d"], Directions]:
    """The best, and all."""
    score = support.prior + recurrence_weight * jnp.linalg.norm(jax.lax.stop_gradient(support.found), axis=1)
    ranked = unit(support.found[jnp.argsort(-score)])
    return ranked[0], ranked


@Kept
def _extent(batch: FeatureBatch, weights: Weights, mean: Array, chosen: Array) -> tuple[Array, Float[Array, "n d"]]:
    """The chosen thing is often a part, such as a wheel. The whole is what is somewhat like it, and like an object."""
    directions, centred = _directions(batch), _directions(batch, mean)
    likeness = stretch(exact_matmul(centred, chosen))
    whole = step(likeness, 0.45) * step(stretch(object_prior(batch)), 0.55)
    objects = unit(pool(directions, jnp.exp(likeness / 0.1)))
    weights *= _inlier(exact_matmul(object_feature(centred, chosen), chosen))
    contrast = pool(directions, whole) - pool(directions, jnp.ones_like(whole))
    return batch.sum_valid(weights[:, None] * contrast), batch.keep_valid(objects)


@Kept
def _conclude(
    contrast: Array, chosen: Array, objects: list[Array], means: list[Array], prototype_weight: float
) -> tuple[Array, Array, Array]:
    found, copies = jnp.concatenate(objects), _copies(means)
    shares = _share_of_vote(copies)

    def inliers(weights: Weights) -> Weights:
        return shares * _inlier(exact_matmul(found, unit(exact_matmul(weights, found))))

    summed = exact_matmul(weights := inliers(shares), found)
    # A photo agrees with itself and its copies, so only other pairs say what to expect of a new one.
    pairs = jnp.outer(weights, weights) * (1 - copies)
    has_pairs = pairs.sum() > 1e-3 * jnp.square(weights.sum())
    between = jnp.sum(pairs * exact_matmul(found, found.T)) / jnp.where(has_pairs, pairs.sum(), 1)
    expected = jnp.where(has_pairs, between * weights.sum() / (exact_matmul(summed, unit(summed)) + TINY), 1)
    # Nothing recurs in one photo: its candidate is only the most telling part of its salient object.
    direction = unit(contrast) + prototype_weight * has_pairs * chosen
    # Where most photos are outliers, one round leaves a mixture. More would make unrelated photos seem to agree.
    prototype = unit(exact_matmul(inliers(inliers(weights)), found))
    return unit(direction), prototype, jnp.clip(expected, 0, MAX_AGREEMENT)


@Kept
def _left_out(batch: FeatureBatch, weights: Weights, direction: Array) -> Moments:
    """Of each patch's feature, joined by how much relevance it lacks and by its photo's range of scores."""
    assert batch.attention and batch.attention.objectness is not None
    directions = _directions(batch)
    relevance = stretch(scores := exact_matmul(directions, direction))
    lack = (1 - relevance) * step(relevance, 0.5) * jax.nn.sigmoid(batch.attention.objectness)
    spread = jnp.broadcast_to(jnp.ptp(scores, (1, 2), keepdims=True), lack.shape)
    points = jnp.concatenate([directions, jnp.stack([lack, spread], -1)], -1)
    return weighted_moments(points.reshape(lack.size, -1), jnp.repeat(weights, lack[0].size))


@Kept
def _lifted(direction: Array, moments: Moments) -> Float[Array, "d"]:
    """A skater's arms and a car's windows are surely of an object, and half relevant. Ridge regression lifts them."""
    return unit(direction + moments.mean[-1] * moments.solve(moments.covariance[:-2, -2], _RIDGE))


def _support(
    batch: FeatureBatch, weights: Weights, centred: Array, maps: Float[Array, "n k h w"], prior: Float[Array, "n k"]
) -> Support:
    found = unit(jnp.einsum("nkhw,nhwd->nkd", maps / maps.sum((2, 3), keepdims=True), centred, precision="highest"))
    return Support(batch.sum_valid(weights[:, None, None] * found), batch.sum_valid(weights[:, None] * prior))


def _directions(batch: FeatureBatch, mean: Array | None = None) -> Float[Array, "n h w d"]:
    directions = unit(batch.features.astype(jnp.float32))
    return directions if mean is None else unit(directions - mean[None, None, None])


def object_prior(batch: FeatureBatch) -> Float[Array, "n h w"]:
    """The objectness leads where it is sure. On photos unlike any that it has seen it is flat, and saliency leads."""
    saliency = _standardised(batch.saliency(_directions(batch)))
    objectness = batch.attention and batch.attention.objectness
    count, *square = saliency.shape

    def off_centre(grid: Array) -> Float[Array, "h w"]:
        rows, columns = folding.places(grid, tuple(square))
        return jnp.square((rows + 0.5) / grid[0] - 0.5) + jnp.square((columns + 0.5) / grid[1] - 0.5)

    framing = jax.vmap(off_centre)(jnp.array([square] * count) if batch.grid is None else batch.grid)
    return saliency - _FRAMING * framing + (0 if objectness is None else _OBJECTNESS * objectness)


def _copies(means: list[Float[Array, "n d"]]) -> Float[Array, "photos photos"]:
    """One for a photo and its copy, and zero for padding."""
    looks = unit(jnp.concatenate(means))
    return jnp.clip(0.5 + (exact_matmul(looks, looks.T) - _COPY) / 0.04, 0, 1)


def _share_of_vote(copies: Float[Array, "photos photos"]) -> Float[Array, "photos"]:
    return jnp.diag(copies) / jnp.maximum(copies.sum(1), 1)


def _inlier(cosine: Array) -> Array:
    return jnp.square(jnp.maximum(cosine, 1e-3))


def _cosines(directions: Float[Array, "n h w d"], candidates: Directions | np.ndarray) -> Float[Array, "n k h w"]:
    return jnp.einsum("nhwd,kd->nkhw", directions, candidates, precision="highest")


def _standardised(maps: Float[Array, "*n h w"]) -> Float[Array, "*n h w"]:
    return jax.nn.standardize(stretch(maps), (-2, -1), epsilon=1e-6)
