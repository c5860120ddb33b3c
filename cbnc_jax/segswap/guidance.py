"""What a guided transformer is told about each cell. With it, minutes of training do where the paper needs hours."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from cbnc_jax.segswap.fields import Flow, cell_centres, in_cells, sample, transported
from cbnc_jax.segswap.geometric import Cosines, best_cell, best_near, blur
from cbnc_jax.segswap.settings import GeometricConfig

# Trained weights depend on these values, so they do not follow the defaults.
GUIDE = GeometricConfig(
    reach=2.5, tolerances=(3.0, 1.5, 1.0), refinements=1, temperature=0.05, least_cosine=0.35, least_share=0.15
)
_EVIDENCE, _BLURS = 8, (1.0, 2.5)
HINTS = _EVIDENCE * (1 + len(_BLURS)) + 4


def hints(similarity: Cosines, here: Flow, there: Flow) -> Float[Array, "h w hints"]:
    """How good and how consistent the cell's matches are, the same for the cells round it, and where they point."""
    cells = in_cells(similarity.shape[2:])
    peak, cosine = best_near(similarity, here.field * cells)
    best = similarity.max((2, 3))
    returned = sample(there.field, here.field, "nearest") - cell_centres(*best.shape)
    gaps = [best_cell(similarity) + 0.5 - here.field * cells, peak - here.field * cells, returned * cells]
    evidence = jnp.stack(
        [4 * best - 2, 3 * cosine - 1, here.mask, transported(here, there), 4 * (best - similarity.mean((2, 3))) - 1]
        + [2 / (1 + jnp.square(gap).sum(-1)) for gap in gaps]
    )
    wider = jnp.concatenate([evidence, *(blur(evidence, sigma) for sigma in _BLURS)])
    return jax.lax.stop_gradient(jnp.dstack([jnp.moveaxis(wider, 0, -1), *(jnp.tanh(gap / 2) for gap in gaps[:2])]))


def attention_prior(similarity: Cosines, heads: int) -> Float[Array, "heads t s"]:
    """Each head starts out attending to cells that look alike: the first to the very nearest, the last broadly."""
    flat = similarity.reshape(1, similarity.shape[0] * similarity.shape[1], -1)
    return jnp.linspace(20, 5, heads)[:, None, None] * flat
