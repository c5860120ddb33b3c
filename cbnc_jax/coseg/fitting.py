"""Fits a class model to a group's features, in passes over fixed-shape batches."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from cbnc_jax.coseg.candidates import choose_object
from cbnc_jax.coseg.class_model import ClassModel
from cbnc_jax.coseg.relevance import border
from cbnc_jax.coseg.settings import RelevanceConfig
from cbnc_jax.coseg.sums import FeatureBatch, merged, total
from cbnc_jax.coseg.voting import hold_vote
from cbnc_jax.features.extractor import Attention
from cbnc_jax.linalg import TINY, exact_matmul, no_gradient
from cbnc_jax.linalg.eigen import power_iteration
from cbnc_jax.linalg.moments import Moments, weighted_moments
from cbnc_jax.runtime.compiled import Kept

TOLERANCE = 1e-5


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
    images: Any = sum(batch.valid.sum(dtype=np.float32) for batch in batches)
    if config.method == "principal":
        mean, direction, residual = principal_direction(batches)
        # The paper has no presence score; one round of votes supplies what that needs.
        _, prototype, agreement = hold_vote(batches, mean, direction, 1, config.prototype_weight)
    else:
        mean, residual = jax.device_put((np.zeros(batches[0].features.shape[-1], np.float32), np.float32(0)))
        if config.method == "object":
            direction, prototype, agreement = choose_object(batches, config)
        else:
            direction, prototype, agreement = hold_vote(batches, mean, None, config.rounds, config.prototype_weight)
    return ClassModel(mean, direction, prototype, agreement, images, residual, config.method, examples=0 * images)


def principal_direction(
    batches: Sequence[FeatureBatch],
) -> tuple[Float[Array, "d"], Float[Array, "d"], Float[Array, ""]]:
    """Equations 1 and 7: the mean, the direction of most variance, and its residual. The border lies behind."""
    moments = merged(map(_moments, batches))
    direction, residual = _first_eigenvector(moments)
    ahead = total(_border_balance(batch, moments.mean, direction) for batch in batches)
    return moments.mean, jnp.where(ahead > 0, -direction, direction), residual


@Kept
def _moments(batch: FeatureBatch) -> Moments:
    _, height, width, channels = batch.features.shape
    weights = jnp.repeat(batch.valid.astype(jnp.float32), height * width)
    return weighted_moments(batch.features.astype(jnp.float32).reshape(-1, channels), weights)


@Kept
def _first_eigenvector(moments: Moments) -> tuple[Float[Array, "d"], Float[Array, ""]]:
    moments = no_gradient(moments, 'power iteration has no gradient; fit with PRESETS["default"].relevance')
    start = jax.random.normal(jax.random.key(0), moments.mean.shape, jnp.float32)
    pair = power_iteration(functools.partial(exact_matmul, moments.covariance), start, TOLERANCE)
    return pair.vectors[0], pair.residuals[0] / (pair.values[0] + TINY)


@Kept
def _border_balance(batch: FeatureBatch, mean: Float[Array, "d"], direction: Float[Array, "d"]) -> Float[Array, ""]:
    rim = batch.features[:, border(*batch.features.shape[1:3])].astype(jnp.float32)
    return batch.sum_valid(jnp.sign(exact_matmul(rim - mean[None, None], direction)).sum(1))
