"""One photo: its three steps as one pure function, and the result that a user gets."""

import dataclasses
import functools
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, UInt8

from cbnc_jax.coseg.class_model import ClassModel
from cbnc_jax.coseg.cut import biased_cut, coarse_mask, normalized_cut
from cbnc_jax.coseg.relevance import class_relevance, presence, seed_weights
from cbnc_jax.coseg.settings import CosegConfig
from cbnc_jax.errors import ImageError, UsageError, traceable
from cbnc_jax.refine.refiner import Refiner, enlarge

Status = Literal["ok", "absent", "failed"]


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
    if model.mean.shape != class_features.shape[-1:]:
        raise UsageError(f"the class model has {len(model.mean)} channels, and the features {class_features.shape[-1]}")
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
    with traceable("refiner", "wrap it in a HostRefiner"):
        refined = None if refiner is None else refiner(image, coarse)
    return Segmentation(relevance, seeds, coarse, refined, presence(model, class_features), residual)


def _nothing() -> np.ndarray:
    return np.zeros((1, 1), np.float32)


@dataclasses.dataclass(frozen=True, eq=False)
class Result:
    """The masks are made when first asked for, so a list of results stays small however large the photos.

    Attributes:
        status: `absent` comes with an empty mask, and `failed` with an `error` and no mask.
        shape: Height and width of the photo as displayed.
        presence: From 0 to 1: how surely the group's object is there.
        residual: Of the cut's solver.
        relevance: Step 1, on the grid of the class features.
        seeds: What biased the cut.
        coarse: Step 2, from 0 to 1, with the outline at one half.
        refined: Step 3, likewise, before it is enlarged.
    """

    status: Status
    shape: tuple[int, int] = (0, 0)
    presence: float = 0.0
    residual: float = 0.0
    error: str | None = None
    relevance: Float[np.ndarray, "r c"] = dataclasses.field(default_factory=_nothing, repr=False)
    seeds: Float[np.ndarray, "h w"] = dataclasses.field(default_factory=_nothing, repr=False)
    coarse: Float[np.ndarray, "h w"] = dataclasses.field(default_factory=_nothing, repr=False)
    refined: Float[np.ndarray, "rows columns"] = dataclasses.field(default_factory=_nothing, repr=False)

    @functools.cached_property
    def mask(self) -> Bool[np.ndarray, "H W"]:
        return self.grey_mask() > 127

    @functools.cached_property
    def soft_mask(self) -> Float[np.ndarray, "H W"]:
        """From 0 to 1; `mask` is where it exceeds one half."""
        return self.grey_mask() / np.float32(255)

    @property
    def certainty(self) -> float:
        """From 0 to 1: the presence, times how little of the coarse mask lies near its threshold."""
        return self.presence * int(np.sum(self.coarse > 0.7)) / max(int(np.sum(self.coarse > 0.3)), 1)

    def grey_mask(self) -> np.ndarray:
        """`soft_mask` as bytes, from 0 to 255."""
        if self.status == "failed":
            raise ImageError(f"this photo has no mask: {self.error}")
        return enlarge(self.refined, self.shape)
