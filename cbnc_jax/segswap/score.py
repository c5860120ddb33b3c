"""SegSwap's equation 3: how much of a query the target repeats."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from cbnc_jax.segswap.fields import Flow, in_cells, sample, transported
from cbnc_jax.segswap.settings import ScoreConfig


def pair_score(
    query: Float[Array, "h w d"],
    target: Float[Array, "H W d"],
    forth: Flow,
    back: Flow,
    weight: Float[Array, "h w"],
    config: ScoreConfig,
) -> Float[Array, ""]:
    """The sum over cells of both masks times the cosine, over the number of cells. A target cell counts once."""
    rows, columns, _ = target.shape
    column, row = jnp.unstack(
        jnp.round(jnp.clip(forth.field, 0, 1) * (in_cells(target.shape) - 1)).astype(int), axis=-1
    )
    terms = weight
    if config.masks:
        terms *= forth.mask * transported(forth, back)
    if config.cosine:
        terms *= jnp.sum(query.astype(jnp.float32) * target[row, column].astype(jnp.float32), -1)
    return jnp.zeros((rows, columns)).at[row, column].max(terms).sum() / terms.size


def query_weight(first: Flow, second: Flow, region: Float[Array, "h w"]) -> Float[Array, "h w"]:
    """From matching the query with itself: the part of `region` that the matcher can find again."""
    found = region * first.mask
    return found * sample(sample(found, second.field) * second.mask, first.field)
