"""Fits a class model to a group's features."""

from collections.abc import Sequence

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from cbnc_jax.coseg.batches import Batch, total
from cbnc_jax.coseg.class_model import ClassModel
from cbnc_jax.coseg.principal import principal_direction
from cbnc_jax.coseg.recurring import hold_vote
from cbnc_jax.coseg.settings import RelevanceConfig
from cbnc_jax.features.backbone import Attention


def fit_class_model(
    features: Float[Array, "n h w d"],
    valid: Bool[Array, "n"] | None = None,
    config: RelevanceConfig | None = None,
    attention: Attention | None = None,
) -> ClassModel:
    """By the paper's method, unless `config` says otherwise. Photos that are not `valid` change nothing."""
    valid = jnp.ones(len(features), bool) if valid is None else valid
    return fit_batches([Batch(features, valid, attention)], config or RelevanceConfig())


def fit_batches(batches: Sequence[Batch], config: RelevanceConfig) -> ClassModel:
    images = total(jnp.sum(batch.valid, dtype=jnp.float32) for batch in batches)
    if config.method == "principal":
        mean, direction, residual = principal_direction(batches)
        # The paper has no presence score; one round of votes supplies what that needs.
        _, prototype, agreement = hold_vote(batches, mean, direction, 1, config.prototype_weight)
    else:
        mean, residual = jnp.zeros(batches[0].features.shape[-1], jnp.float32), jnp.zeros_like(images)
        direction, prototype, agreement = hold_vote(batches, mean, None, config.rounds, config.prototype_weight)
    return ClassModel(mean, direction, prototype, agreement, images, residual, config.method)
