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
    terms = weight
    if config.masks:
        terms *= forth.mask * transported(forth, back)
    if config.cosine:
        terms *= matched_cosines(query, target, forth)
    return jnp.zeros(target.shape[:2]).at[_landing(forth, target.shape)].max(terms).sum() / terms.size


def matched_cosines(query: Float[Array, "h w d"], target: Float[Array, "H W d"], forth: Flow) -> Float[Array, "h w"]:
    return jnp.sum(query.astype(jnp.float32) * target[_landing(forth, target.shape)].astype(jnp.float32), -1)


def query_weight(first: Flow, second: Flow, region: Float[Array, "h w"]) -> Float[Array, "h w"]:
    """From matching the query with itself: the part of `region` that the matcher can find again."""
    found = region * first.mask
    return found * sample(sample(found, second.field) * second.mask, first.field)


def _landing(flow: Flow, shape: tuple[int, ...]) -> tuple[Array, Array]:
    """The row and the column of each cell's match."""
    cells = jnp.floor(jnp.clip(flow.field, 0, 1 - 1e-6) * in_cells(shape)).astype(int)
    return cells[..., 1], cells[..., 0]
