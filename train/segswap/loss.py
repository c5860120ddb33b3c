"""SegSwap's losses, over a batch of true pairs and the mismatched pairs that can be made of it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from cbnc_jax.segswap.fields import Flow, transported
from cbnc_jax.segswap.matching.checkpoints import Network
from train.loop import Scalars
from train.segswap.pairs import TrainingPair
from train.segswap.settings import LossConfig


class PairBatch(NamedTuple):
    pairs: TrainingPair
    hard: tuple[Float[Array, "n h w d"], Float[Array, "n h w d"]] | None = None


def matching_loss(config: LossConfig, network: Network, batch: PairBatch, key: jax.Array) -> tuple[Array, Scalars]:
    """The paper also swaps the two images at random. Both networks are symmetric, so that would change nothing."""
    pairs, count = batch.pairs, len(batch.pairs.a)
    shifts = range(config.negatives + 1)
    a, b = [jnp.asarray(pairs.a) for _ in shifts], [jnp.roll(pairs.b, -shift, 0) for shift in shifts]
    unrelated = [jnp.all(pairs.photos[:, :1] != jnp.roll(pairs.photos, -shift, 0), 1) for shift in shifts[1:]]
    if batch.hard is not None:
        a, b, unrelated = [*a, batch.hard[0]], [*b, batch.hard[1]], [*unrelated, jnp.ones(count, bool)]
    counted = jnp.concatenate([jnp.zeros(0), *unrelated])

    hiding, *keys = jax.random.split(key, 1 + count * len(a))
    hidden = jax.random.bernoulli(hiding, config.hide, (count, 1, 1)) & (pairs.truth_b.mask < 0.5)
    visible = ~jnp.pad(hidden, [(0, len(counted)), (0, 0), (0, 0)])
    shown = (jnp.ones_like(visible), visible) if config.hide else None
    flows = jax.vmap(network)(jnp.concatenate(a), jnp.concatenate(b), jnp.stack(keys), shown)
    positives = jax.tree.map(lambda x: x[:count], flows)
    truths = pairs.truth_a, pairs.truth_b

    # One mean over all maps, whichever term they belong to.
    entropies, weights = [], []
    if "mask" in config.terms:
        entropies += [_cross_entropy(flow.mask, truth.mask) for flow, truth in zip(positives, truths, strict=True)]
    if "transported" in config.terms:
        moved = jax.vmap(transported)(*positives), jax.vmap(transported)(*positives[::-1])
        entropies += [_cross_entropy(mask, truth.mask) for mask, truth in zip(moved, truths, strict=True)]
    weights += [jnp.ones(count)] * len(entropies)
    losses = {}
    if entropies:
        entropies += [_cross_entropy(flow.mask[count:], 0) for flow in flows]
        losses["masks"] = jnp.average(jnp.concatenate(entropies), weights=jnp.concatenate([*weights, counted, counted]))
    if "field" in config.terms:
        losses["fields"] = config.field_weight * _field_error(positives, truths)
    if "overlap" in config.terms:
        soft, true = (jnp.concatenate([flow.mask for flow in both]) for both in (positives, truths))
        shared = jnp.sum(soft * true, (1, 2))
        losses["overlap"] = config.overlap_weight * jnp.mean(1 - shared / (jnp.sum(soft + true, (1, 2)) - shared))
    if "weak" in config.terms:
        means = (flows[0].mask.mean((1, 2)) + flows[1].mask.mean((1, 2))) / 2
        losses["weak"] = jnp.sum(means[count:] * counted) / jnp.maximum(counted.sum(), 1) - means[:count].mean()
    return jnp.stack(list(losses.values())).sum(), losses


def _cross_entropy(predicted: Float[Array, "n h w"], truth: Float[Array, "n h w"] | int) -> Float[Array, " n"]:
    predicted = jnp.clip(predicted, 1e-7, 1 - 1e-7)
    return -jnp.mean(truth * jnp.log(predicted) + (1 - truth) * jnp.log1p(-predicted), (1, 2))


def _field_error(flows: tuple[Flow, ...], truths: tuple[Flow, ...]) -> Array:
    """Over the patches that lie wholly in a segment."""
    errors, masks = [], []
    for flow, truth in zip(flows, truths, strict=True):
        errors.append(jnp.abs(flow.field - truth.field).mean(-1))
        masks.append(truth.mask >= truth.mask.max((1, 2), keepdims=True) - 1e-3)
    return jnp.mean(jnp.stack(errors), where=jnp.stack(masks))
