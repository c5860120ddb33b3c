"""The three steps for one photo, as one pure function."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, UInt8

from cbnc_jax.coseg.class_model import ClassModel
from cbnc_jax.coseg.cut import biased_cut, coarse_mask, normalized_cut
from cbnc_jax.coseg.relevance import class_relevance, presence, seed_weights
from cbnc_jax.coseg.settings import CosegConfig
from cbnc_jax.refine.refiner import Refiner


class Segmentation(NamedTuple):
    relevance: Float[Array, "r c"]
    seeds: Float[Array, "h w"]
    coarse: Float[Array, "h w"]
    refined: Float[Array, "H W"] | None
    presence: Float[Array, ""]
    residual: Float[Array, ""]


def segment_photo(
    model: ClassModel,
    class_features: Float[Array, "r c d"],
    graph_features: Float[Array, "h w e"],
    image: UInt8[Array, "H W 3"],
    config: CosegConfig,
    refiner: Refiner | None,
) -> Segmentation:
    """Without a `refiner`, the third step is left to the caller."""
    grid = graph_features.shape[:2]
    relevance = class_relevance(model, class_features, config.relevance)
    bias = jax.image.resize(relevance, grid, "nearest")
    # The paper's relevance is zero on the background, and needs its specks removed; the recurring one is graded.
    seeds = seed_weights(bias, config.relevance) if model.method == "principal" else bias
    if config.cut.method == "none":
        coarse = (bias > 0).astype(jnp.float32) if model.method == "principal" else coarse_mask(bias, config.cut)
        residual = jnp.zeros((), jnp.float32)
    else:
        colours = jax.image.resize(image / 255, (*grid, 3), "linear")
        if config.cut.method == "biased":
            cut = biased_cut(graph_features, seeds, config.cut, colours)
        else:
            cut = normalized_cut(graph_features, config.cut, colours)
        coarse, residual = coarse_mask(cut.vector, config.cut), cut.residual
    refined = None if refiner is None else refiner(image, coarse)
    return Segmentation(relevance, seeds, coarse, refined, presence(model, class_features), residual)
