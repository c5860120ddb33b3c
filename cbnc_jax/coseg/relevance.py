"""Applies a class model to one photo: where the object is, and whether it is there at all."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float

from cbnc_jax.coseg.class_model import ClassModel
from cbnc_jax.coseg.settings import RelevanceConfig
from cbnc_jax.linalg import TINY, exact_matmul, unit

# Pooling at this temperature keeps about the best tenth of a photo's range of scores.
_POOLING_TEMPERATURE = 0.1

# Frames of one video agree almost perfectly; another photo of the same kind of thing should not be held to that.
MAX_AGREEMENT = 0.7

# How well something agrees by chance among this many unrelated photos. A pair gets the benefit of the doubt.
_CHANCE = np.array([[2, 3, 4, 9], [-0.1, 0.2, 0.24, 0.3]], np.float32)
_MARGIN = 0.2


def class_relevance(
    model: ClassModel, features: Float[Array, "h w d"], config: RelevanceConfig | None = None
) -> Float[Array, "h w"]:
    """From 0 to 1. For a principal direction, equation 3 of the paper."""
    if model.method == "principal":
        ahead = jnp.maximum(exact_matmul(features.astype(jnp.float32) - model.mean[None, None], model.direction), 0)
        taught = jnp.maximum(2.5 * stretch(exact_matmul(embed(features, model.mean), model.direction)) - 1.5, 0)
        return jnp.where(model.examples > 0, taught, ahead / jnp.maximum(ahead.max(), TINY))
    if model.method == "object":
        return stretch(exact_matmul(embed(features, model.mean), model.direction))
    # Nothing recurs in one photo: its prototype is only the most telling part of its salient object.
    weight = (config or RelevanceConfig()).prototype_weight * (model.images > 1) * (model.examples == 0)
    return recurring_relevance(embed(features, model.mean), model.direction, model.prototype, weight)


def recurring_relevance(
    directions: Float[Array, "h w d"], contrast: Float[Array, "d"], prototype: Float[Array, "d"], weight: ArrayLike
) -> Float[Array, "h w"]:
    """The contrast parts the object from a background that recurs too; the prototype, from other salient things."""
    return stretch(stretch(exact_matmul(directions, contrast)) + weight * stretch(exact_matmul(directions, prototype)))


def seed_weights(relevance: Float[Array, "h w"], config: RelevanceConfig | None = None) -> Float[Array, "h w"]:
    """The paper's seeds: a softmax over what a 2 x 2 erosion leaves of the relevance. Zero if it leaves nothing."""
    support = jnp.pad(relevance > 0, ((1, 0), (1, 0)), constant_values=True)
    eroded = support[1:, 1:] & support[:-1, 1:] & support[1:, :-1] & support[:-1, :-1]
    return jax.nn.softmax(relevance / (config or RelevanceConfig()).temperature, axis=None, where=eroded)


def presence(model: ClassModel, features: Float[Array, "h w d"]) -> Float[Array, ""]:
    """From 0 to 1: how like the prototype the photo's best match is, against what the group leads one to expect."""
    cosine = exact_matmul(object_feature(embed(features, model.mean), model.prototype), model.prototype)
    return jnp.clip(cosine / jnp.maximum(model.agreement, 1e-6), 0, 1) * sharing(model)


def sharing(model: ClassModel) -> Float[Array, ""] | np.floating:
    """From 0 to 1: how surely the group's photos share anything. Only the method `object` asks, untaught."""
    xp = jnp if isinstance(model.agreement, jax.Array) else np  # The host asks too, and should compile nothing.
    chance = xp.interp(model.images, *_CHANCE)
    return xp.clip((model.agreement - chance) / _MARGIN, (model.method != "object") | (model.examples > 0), 1)


def contrast(model: ClassModel, features: Float[Array, "r c d"], relevance: Array, mask: Array) -> Float[Array, ""]:
    """How far a mask's patches lie beyond the others along the model's direction, before relevance stretches that."""
    inside, outside = (jnp.sum(relevance * side) / (side.sum() + TINY) for side in (mask, 1 - mask))
    return (inside - outside) * jnp.ptp(exact_matmul(embed(features, model.mean), model.direction))


def embed(features: Float[Array, "*n h w d"], mean: Float[Array, "d"]) -> Float[Array, "*n h w d"]:
    return unit(features.astype(jnp.float32) - jnp.broadcast_to(mean, features.shape))


def object_feature(directions: Float[Array, "*n h w d"], guess: Float[Array, "d"]) -> Float[Array, "*n d"]:
    """The unit mean of the patches that are most like `guess`."""
    return unit(pool(directions, jnp.exp(stretch(exact_matmul(directions, guess)) / _POOLING_TEMPERATURE)))


def stretch(values: Float[Array, "*n h w"]) -> Float[Array, "*n h w"]:
    """Each map to the range 0 to 1. One that is constant, but for rounding, becomes zero."""
    low, high = values.min((-2, -1), keepdims=True), values.max((-2, -1), keepdims=True)
    varies = high - low > 1e-5 * jnp.maximum(jnp.abs(low), jnp.abs(high))
    return jnp.where(varies, (values - low) / jnp.where(varies, high - low, 1), 0)


def step(values: Float[Array, "*shape"], level: float) -> Float[Array, "*shape"]:
    """A threshold with a gradient, for values from 0 to 1."""
    return jax.nn.sigmoid(12 * (values - level))


def pool(features: Float[Array, "*#n h w d"], weights: Float[Array, "*n h w"]) -> Float[Array, "*n d"]:
    total = jnp.einsum("...hw,...hwd->...d", weights, features, precision="highest")
    return total / jnp.maximum(weights.sum((-2, -1))[..., None], TINY)


def border(height: int, width: int) -> Bool[np.ndarray, "h w"]:
    mask = np.ones((height, width), bool)
    mask[1:-1, 1:-1] = False
    return mask
