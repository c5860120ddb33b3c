"""A class model learns from examples, with the help of its group's other photos.

It stays one direction: Fisher's discriminant between the examples' object and the group's background, joined by the
direction that it had as far as that agrees with the examples, and corrected by a regression on what is still wrong.
"""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from cbnc_jax.coseg.candidates import object_prior
from cbnc_jax.coseg.class_model import ClassModel
from cbnc_jax.coseg.hints import Hints, on_patches, prompt_covers
from cbnc_jax.coseg.relevance import MAX_AGREEMENT, embed, object_feature, pool, step, stretch
from cbnc_jax.coseg.sums import FeatureBatch, merged, total
from cbnc_jax.features.extractor import Patches
from cbnc_jax.linalg import TINY, exact_matmul, unit
from cbnc_jax.linalg.moments import Moments, weighted_moments

_OUTLINE = 0.65  # The relevance at which the cut's outline usually lies.
_BACKGROUND = 0.3  # Relevance below this does no harm.
_CORE = 0.8
_SHRINKAGE, _RIDGE = 0.008, 8.0
_FORMER, _FORMER_AT_A_CLICK = 1.1, 1.5  # The weight of a model that agrees with the examples.


class Lessons(NamedTuple):
    """A batch of photos, with the share of each cell that is the object, and that is not. The rest is unknown."""

    photos: FeatureBatch
    kept: Float[Array, "n S S"]
    dropped: Float[Array, "n S S"]

    def shares(self) -> list[Float[Array, "n h w"]]:
        patches = Patches(self.photos.features, grid=self.photos.grid)
        return [self.photos.keep_valid(jax.vmap(on_patches)(plane, patches)) for plane in (self.kept, self.dropped)]


class _Shown(NamedTuple):
    """Summed over the photos that show the object."""

    weight: Float[Array, ""]
    contrast: Float[Array, "d"]
    object: Float[Array, "d"]
    agreement: Float[Array, ""]


def learn_from_masks(
    model: ClassModel, features: Float[Array, "n h w d"], masks: Float[Array, "n S S"], labelled: Bool[Array, "n"]
) -> ClassModel:
    """The model of a group, taught by the masks of its `labelled` photos. They are squares, of any side."""
    photos = FeatureBatch(features, jnp.ones(len(features), bool))
    return learn(model, [photos], [Lessons(photos._replace(valid=labelled), masks, 1 - masks)])


def learn(model: ClassModel, group: Sequence[FeatureBatch], lessons: Sequence[Lessons]) -> ClassModel:
    shown = total(_show(model, batch) for batch in lessons)
    seen = [_look(model, shown, batch) for batch in group]
    model = _discriminant(model, shown, total(found for found, _ in seen), merged(moments for _, moments in seen))
    return _corrected(model, merged(_mistakes(model, batch) for batch in lessons))


@jax.jit
def first_guess(model: ClassModel, photos: FeatureBatch, hints: Hints, trust: float) -> Float[Array, "n d"]:
    """For each photo, a direction towards what its clicks and boxes point at. `trust` in the model runs from 0 to 1."""

    def one_photo(patches: Patches, prior: Float[Array, "h w"], hints: Hints) -> Float[Array, "d"]:
        directions, (covers, _) = embed(jnp.asarray(patches.features), model.mean), prompt_covers(hints, patches)
        is_kept, kept = hints.signs > 0, on_patches(hints.kept, patches)
        marked = jnp.maximum(kept, jnp.max(covers * is_kept[:, None, None], 0))
        around = pool(directions, 1.001 - marked)
        towards = unit(pool(directions, covers * jax.nn.sigmoid(prior / 2)[None]) - around[None])
        direction = exact_matmul(jnp.where(is_kept, 1, hints.signs / 2), towards)
        direction += kept.max() * unit(pool(directions, kept) - around)
        return unit(unit(direction) + _FORMER_AT_A_CLICK * trust * model.direction)

    return jax.vmap(one_photo)(Patches(photos.features, grid=photos.grid), object_prior(photos), hints)


@jax.jit
def is_denied(model: ClassModel, photos: FeatureBatch, hints: Hints) -> Bool[Array, ""]:
    """Whether "not this" falls on the core of what the model finds in any photo, and not just on its fringe."""

    def one_photo(patches: Patches, hints: Hints) -> Bool[Array, ""]:
        core = _relevance(embed(jnp.asarray(patches.features), model.mean), model.direction) > _CORE
        clicked = jnp.max(prompt_covers(hints, patches)[0] * (hints.signs < 0)[:, None, None], 0) > 0.5
        return (core & clicked).any() | (2 * jnp.sum(core * on_patches(hints.dropped, patches)) > core.sum())

    return photos.sum_valid(jax.vmap(one_photo)(Patches(photos.features, grid=photos.grid), hints)) > 0


@jax.jit
def _show(model: ClassModel, lessons: Lessons) -> _Shown:
    directions, (kept, dropped) = embed(lessons.photos.features, model.mean), lessons.shares()
    found = step(_relevance(directions, model.direction), _OUTLINE) * (kept + dropped)
    overlap = jnp.minimum(found, kept).sum((1, 2)) / (jnp.maximum(found, kept).sum((1, 2)) + TINY)
    objects = pool(directions, kept)
    shown = _Shown(jnp.ones_like(overlap), objects - pool(directions, dropped), unit(objects), overlap)
    return jax.tree.map(lessons.photos._replace(valid=kept.any((1, 2))).sum_valid, shown)


@jax.jit
def _look(model: ClassModel, shown: _Shown, photos: FeatureBatch) -> tuple[_Shown, Moments]:
    """What is most like the examples in each photo, as far as it is like them; and the background."""
    directions, contrast = embed(photos.features, model.mean), _contrast(model, shown)
    relevance = _relevance(directions, contrast)
    peaks = step(relevance, 0.85)
    contrasts, objects = pool(directions, peaks) - pool(directions, 1 - peaks), object_feature(directions, contrast)
    weights = jnp.square(jnp.maximum(exact_matmul(unit(contrasts), contrast), 1e-3))
    found = _Shown(weights, weights[:, None] * contrasts, weights[:, None] * objects, weights)
    # Neighbours are much alike, so every third patch says as much.
    background = photos.keep_valid(1 - step(relevance, 0.6)).ravel()[::3]
    return jax.tree.map(photos.sum_valid, found), weighted_moments(
        directions.reshape(-1, len(contrast))[::3], background
    )


@jax.jit
def _discriminant(model: ClassModel, shown: _Shown, seen: _Shown, background: Moments) -> ClassModel:
    direction = unit(background.solve(_contrast(model, shown) + unit(seen.contrast), _SHRINKAGE))
    direction += _FORMER * shown.agreement / (shown.weight + TINY) * unit(model.direction)
    prototype = unit(unit(shown.object) + unit(seen.object))
    agreement = jnp.clip(exact_matmul(seen.object, prototype) / (seen.weight + TINY), 0, MAX_AGREEMENT)
    examples = jnp.maximum(shown.weight, 1)
    return dataclasses.replace(
        model, direction=unit(direction), prototype=prototype, agreement=agreement, examples=examples
    )


@jax.jit
def _mistakes(model: ClassModel, lessons: Lessons) -> Moments:
    """Of each known patch's feature, joined by how far its score is from what it should be."""
    directions, (kept, dropped) = embed(lessons.photos.features, model.mean), lessons.shares()
    relevance, known = stretch(scores := exact_matmul(directions, model.direction)), kept + dropped
    lack = (kept * (1 - relevance) - dropped * jax.nn.relu(relevance - _BACKGROUND)) / (known + TINY)
    points = jnp.concatenate([directions, (lack * jnp.ptp(scores, (1, 2), keepdims=True))[..., None]], -1)
    return weighted_moments(points.reshape(lack.size, -1), known.ravel())


@jax.jit
def _corrected(model: ClassModel, mistakes: Moments) -> ClassModel:
    change = mistakes.solve(mistakes.covariance[:-1, -1], _RIDGE / jnp.maximum(mistakes.weight, 1))
    return dataclasses.replace(model, direction=unit(model.direction + change))


def _contrast(model: ClassModel, shown: _Shown) -> Float[Array, "d"]:
    """The model's own, if no example shows the object."""
    return unit(shown.contrast + 1e-6 * model.direction)


def _relevance(directions: Float[Array, "*n h w d"], direction: Float[Array, "d"]) -> Float[Array, "*n h w"]:
    return stretch(exact_matmul(directions, direction))
