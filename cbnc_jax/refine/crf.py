"""A mean-field CRF on local colour models. It needs no training, and so labels the photos that train the network."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, UInt8

from cbnc_jax.refine.colours import anchor_weights, colour_evidence, opponent_colours, palette_membership
from cbnc_jax.refine.links import colour_links, smoothed
from cbnc_jax.refine.refiner import upsample
from cbnc_jax.refine.settings import CrfConfig

_SWEEPS = 4
_ANCHORS = 16  # Colours are counted round this many points a side.
_BIAS = -0.35


def crf_refine(
    image: UInt8[Array, "H W 3"], soft: Float[Array, "h w"], config: CrfConfig | None = None
) -> Float[Array, "H W"]:
    """The probability of the object at each pixel."""
    config = config or CrfConfig()
    colours = opponent_colours(image / 255)
    prior = upsample(image, jax.scipy.special.logit(jnp.clip(soft, 1e-5, 1 - 1e-5)))
    anchors = (anchor_weights(length, _ANCHORS, config.reach) for length in prior.shape)
    by_colour = colour_evidence(palette_membership(colours, config.palette), *anchors)
    links = config.smoothness * colour_links(colours)

    def one_round(_: Array, belief: Float[Array, "H W"]) -> Float[Array, "H W"]:
        evidence = prior + config.colour_weight * by_colour(belief) + _BIAS
        return (1 + jnp.tanh(smoothed(evidence, links, _SWEEPS) / 2)) / 2

    return jax.lax.fori_loop(0, config.rounds, one_round, jax.nn.sigmoid(2.5 * prior))
