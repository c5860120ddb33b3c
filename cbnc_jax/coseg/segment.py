"""One photo: its three steps as one pure function, and the result that a user gets."""

import dataclasses
import functools
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, UInt8

from cbnc_jax.coseg.class_model import ClassModel
from cbnc_jax.coseg.cut import biased_cut, coarse_mask, normalized_cut
from cbnc_jax.coseg.relevance import class_relevance, contrast, presence, seed_weights
from cbnc_jax.coseg.settings import CosegConfig, RelevanceMethod
from cbnc_jax.errors import ImageError, UsageError, traceable
from cbnc_jax.features.extractor import Patches
from cbnc_jax.models import folding
from cbnc_jax.models.patch_heads import PatchHeads
from cbnc_jax.refine.refiner import Refiner, enlarge

Status = Literal["ok", "absent", "failed"]

_CLEAR_CONTRAST = 0.7  # One mask in twenty has more.


class PhotoFeatures(NamedTuple):
    """What is compared between photos, and what is compared within one."""

    for_class: Patches
    for_graph: Patches


class Segmentation(NamedTuple):
    """The maps of patches are folded, each by its grid."""

    relevance: Float[Array, "r c"]
    seeds: Float[Array, "h w"]
    coarse: Float[Array, "h w"]
    refined: Float[Array, "H W"] | None
    presence: Float[Array, ""]
    contrast: Float[Array, ""]
    residual: Float[Array, ""]
    grids: tuple[folding.Grid, folding.Grid]

    def steps(self) -> dict[str, Any]:
        """On the host, and in the photo's proportions."""
        maps = {"relevance": self.relevance, "seeds": self.seeds, "coarse": self.coarse}
        return {name: folding.unfolded(np.asarray(x), self.grids[name != "relevance"]) for name, x in maps.items()}


def segment_photo(
    model: ClassModel,
    features: PhotoFeatures,
    image: UInt8[Array, "H W 3"],
    config: CosegConfig,
    refiner: Refiner | None,
    heads: PatchHeads | None,
) -> Segmentation:
    """Without a `refiner`, the third step is left to the caller."""
    for_class, for_graph = (jnp.asarray(patches.features) for patches in features)
    if model.mean.shape != for_class.shape[-1:]:
        raise UsageError(f"the class model has {len(model.mean)} channels, and the features {for_class.shape[-1]}")
    square, is_folded = for_graph.shape[:2], features.for_graph.grid is not None
    class_grid, grid = (jnp.asarray(p.features.shape[:2] if p.grid is None else p.grid) for p in features)

    def on_patches(values: Array) -> Array:
        if is_folded:
            return folding.as_patches(values, grid, square)
        return jax.image.resize(values, (*square, *values.shape[2:]), "linear")

    relevance = class_relevance(model, for_class, config.relevance)
    if is_folded and relevance.shape != square:
        bias = on_patches(folding.as_image(relevance, class_grid, image.shape[:2])).clip(0, 1)
    else:
        bias = jax.image.resize(relevance, square, "nearest")
    # The paper's relevance is zero on the background, and needs its specks removed; the others are graded.
    seeds = seed_weights(bias, config.relevance) if model.method == "principal" else bias
    if config.cut.method == "none":
        coarse = (bias > 0).astype(jnp.float32) if model.method == "principal" else coarse_mask(bias, config.cut)
        residual = jnp.zeros((), jnp.float32)
    else:
        if config.cut.method == "biased":
            cut = biased_cut(for_graph, seeds, config.cut, on_patches(image / 255))
        else:
            cut = normalized_cut(for_graph, config.cut, on_patches(image / 255))
        coarse, residual = coarse_mask(cut.vector, config.cut), cut.residual
    if heads and (cues := features.for_graph.cues) is not None:
        # Where the object stands out clearly, a lower outline takes in its lesser parts and floods nothing.
        lowering = 0.3 * (contrast(model, for_class, bias, coarse) - 0.45)
        generous = jax.nn.sigmoid(jax.scipy.special.logit(coarse) + config.cut.gain * lowering)
        coarse = jax.nn.sigmoid(heads.trim(jnp.asarray(cues), generous, grid)) * (coarse.max() > 0)
    soft = (
        folding.as_image(coarse, grid, tuple(side // 2 for side in image.shape[:2])).clip(0, 1) if is_folded else coarse
    )
    with traceable("refiner", "wrap it in a HostRefiner"):
        refined = None if refiner is None else refiner(image, soft)
    scores = presence(model, for_class), contrast(model, for_class, bias, coarse), residual
    return Segmentation(relevance, seeds, coarse, refined, *scores, (class_grid, grid))


def certainty(found: Segmentation, refined: Float[np.ndarray, "H W"], method: RelevanceMethod) -> float:
    """The presence, times how little of the mask is undecided; for the method `object`, also times its contrast."""

    def decided(soft: Any, margin: float) -> float:
        return int(np.sum(soft > 0.5 + margin)) / max(int(np.sum(soft > 0.5 - margin)), 1)

    if method != "object":
        return float(found.presence) * decided(found.coarse, 0.2)
    return float(found.presence * np.clip(found.contrast / _CLEAR_CONTRAST, 0, 1)) * decided(refined, 0.4)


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
        certainty: From 0 to 1: how likely the mask is to be right. It ranks masks, and is no probability.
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
    certainty: float = 0.0

    @functools.cached_property
    def mask(self) -> Bool[np.ndarray, "H W"]:
        return self.grey_mask() > 127

    @functools.cached_property
    def soft_mask(self) -> Float[np.ndarray, "H W"]:
        """From 0 to 1; `mask` is where it exceeds one half."""
        return self.grey_mask() / np.float32(255)

    def grey_mask(self) -> np.ndarray:
        """`soft_mask` as bytes, from 0 to 255."""
        if self.status == "failed":
            raise ImageError(f"this photo has no mask: {self.error}")
        return enlarge(self.refined, self.shape)
