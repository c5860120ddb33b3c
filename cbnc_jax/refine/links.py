"""Mean-field smoothing between neighbours of like colour: GrabCut's second term."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from cbnc_jax.refine.colours import Plane, sum_planes

# Four near neighbours, four diagonal and four far: the far ones carry a label across a region in few sweeps.
_NEIGHBOURS = [(a * y, a * x) for a in (1, -1) for y, x in [(0, 1), (1, 0), (2, 2), (2, -2), (0, 5), (5, 0)]]
_EDGE_CONTRAST = 8.0  # In mean squared differences of adjacent pixels.


def smoothed(evidence: Plane, links: Float[Array, "neighbours H W"], sweeps: int) -> Plane:
    """Log odds, once each pixel has been pulled towards those that it is linked to."""

    def sweep(_: Array, odds: Plane) -> Plane:
        return evidence + sum(link * vote for link, vote in zip(links, _neighbours(jnp.tanh(odds / 2)), strict=True))

    return jax.lax.fori_loop(0, sweeps, sweep, evidence)


def colour_links(colours: Float[Array, "3 H W"]) -> Float[Array, "neighbours H W"]:
    """Near one between pixels of like colour, and near zero across an edge."""
    differences = jnp.stack([sum_planes(jnp.square(colours - shifted)) for shifted in _neighbours(colours)])
    return jnp.exp(-differences / (_EDGE_CONTRAST * differences[:2].mean() + 1e-5))


def _neighbours(x: Float[Array, "*c H W"]) -> list[Float[Array, "*c H W"]]:
    margin = max(max(offset) for offset in _NEIGHBOURS)
    height, width = x.shape[-2:]
    padded = jnp.pad(x, [(0, 0)] * (x.ndim - 2) + [(margin, margin)] * 2, mode="edge")
    return [padded[..., margin + y :, margin + x :][..., :height, :width] for y, x in _NEIGHBOURS]
