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
from cbnc_jax.coseg.hints import Hints, obeyed
from cbnc_jax.coseg.relevance import class_relevance, contrast, presence, seed_weights, stretch
from cbnc_jax.coseg.settings import CosegConfig
from cbnc_jax.errors import ImageError, UsageError, traceable
from cbnc_jax.features.extractor import Patches
from cbnc_jax.io.marks import Marks
from cbnc_jax.io.masks import Labels
from cbnc_jax.io.pixels import Pixels
from cbnc_jax.linalg import exact_matmul, unit
from cbnc_jax.models import folding
from cbnc_jax.models.patch_heads import PatchHeads
from cbnc_jax.refine.network import OutlineNetwork, as_guess, settled
from cbnc_jax.refine.refiner import Refiner, enlarge

Status = Literal["ok", "absent", "failed"]

_CLEAR_CONTRAST = 0.7  # One mask in twenty has more.
_LOWERING = np.array([[0.15, 0.55, 0.75], [-0.09, 0.03, 0.21]], np.float32)  # Of the threshold, at these contrasts.
_GAP = 0.18  # How far below the outline a gap is looked for.
_PLATEAU = 1.7  # How many times as many patches lie on the outline as there, before it moves.
# Relevance that examples have taught is sharper, and right about things too small for the graph.
_TAUGHT_SHARE, _TAUGHT_LOWERING = 0.4, 0.06
_LOOKS = 64  # Channels.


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
    certainty: Float[Array, ""]
    residual: Float[Array, ""]
    grids: tuple[folding.Grid, folding.Grid]
    looks: Float[Array, "r c k"]

    def steps(self) -> dict[str, Any]:
        """On the host, and in the photo's proportions."""
        grids = {"relevance": 0, "looks": 0, "seeds": 1, "coarse": 1}
        return {name: folding.unfolded(np.asarray(getattr(self, name)), self.grids[n]) for name, n in grids.items()}


def segment_photo(
    model: ClassModel,
    features: PhotoFeatures,
    image: UInt8[Array, "H W 3"],
    hints: Hints | None,
    config: CosegConfig,
    refiner: Refiner | None,
    heads: PatchHeads | None,
) -> Segmentation:
    """Without a `refiner`, the third step is left to the caller."""
    for_class, for_graph = jnp.asarray(features.for_class.features), features.for_graph
    if model.mean.shape != for_class.shape[-1:]:
        raise UsageError(f"the class model has {len(model.mean)} channels, and the features {for_class.shape[-1]}")
    grids = features.for_class.true_grid, for_graph.true_grid
    relevance = class_relevance(model, for_class, config.relevance)
    if for_graph.grid is not None and relevance.shape != for_graph.features.shape[:2]:
        bias = _on_patches(folding.as_image(relevance, grids[0], image.shape[:2]), for_graph).clip(0, 1)
    else:
        bias = jax.image.resize(relevance, for_graph.features.shape[:2], "nearest")

    bias = obeyed(bias, for_graph, hints) if hints else bias
    seeds, coarse, residual = _cut(model, bias, for_graph, image, config)
    if heads and for_graph.cues is not None:
        generous = _generous(coarse, contrast(model, for_class, bias, coarse), config.cut.gain)
        coarse = jax.nn.sigmoid(heads.trim(jnp.asarray(for_graph.cues), generous, grids[1])) * (coarse.max() > 0)
    coarse = obeyed(coarse, for_graph, hints) if hints else coarse

    half = tuple(side // 2 for side in image.shape[:2])
    soft = coarse if for_graph.grid is None else folding.as_image(coarse, grids[1], half).clip(0, 1)
    refined: Array | None
    if isinstance(refiner, OutlineNetwork):
        belief = refiner(image, as_guess(soft))
        refined = settled(image, belief)
    else:
        with traceable("refiner", "wrap it in a HostRefiner"):
            belief, refined = coarse, None if refiner is None else refiner(image, soft)

    present = presence(model, for_class)
    if config.relevance.method == "object":
        stands_out = jnp.clip(contrast(model, for_class, bias, coarse) / _CLEAR_CONTRAST, 0, 1)
        sure = stands_out * jnp.sqrt(_decided(coarse, 0.4) * _decided(belief, 0.4))
    else:
        sure = _decided(coarse, 0.2)
    return Segmentation(
        relevance, seeds, coarse, refined, present, present * sure, residual, grids, looks_of(for_class)
    )


def looks_of(features: Float[Array, "h w d"]) -> Float[Array, "h w k"]:
    """A small copy of the features that keeps their cosines roughly, for telling a mask's objects apart."""
    directions = unit(features.astype(jnp.float32))
    directions -= 0.5 * directions.mean((0, 1), keepdims=True)
    basis = np.linalg.qr(np.random.default_rng(0).normal(size=(features.shape[-1], _LOOKS)))[0]
    return exact_matmul(directions, basis.astype(np.float32)).astype(jnp.float16)


def _cut(
    model: ClassModel, bias: Float[Array, "h w"], patches: Patches, image: Array, config: CosegConfig
) -> tuple[Float[Array, "h w"], Float[Array, "h w"], Float[Array, ""]]:
    """The seeds, the coarse mask and the residual."""
    method = model.method
    # The paper's relevance is zero on the background, and needs its specks removed; the others are graded.
    seeds = seed_weights(bias, config.relevance) if method == "principal" else bias
    if config.cut.method == "none":
        coarse = (bias > 0).astype(jnp.float32) if method == "principal" else coarse_mask(bias, config.cut)
        return seeds, coarse, jnp.zeros((), jnp.float32)
    colours = _on_patches(image / 255, patches)
    if config.cut.method == "biased":
        cut = biased_cut(patches.features, seeds, config.cut, colours)
    else:
        cut = normalized_cut(patches.features, config.cut, colours)
    coarse = coarse_mask(cut.vector, config.cut)
    if method != "principal":
        lower = dataclasses.replace(config.cut, threshold=max(config.cut.threshold - _TAUGHT_LOWERING, -1))
        taught = coarse_mask((1 - _TAUGHT_SHARE) * stretch(cut.vector) + _TAUGHT_SHARE * bias, lower)
        coarse = jnp.where(model.examples > 0, taught, coarse)
    return seeds, coarse, cut.residual


def _generous(coarse: Float[Array, "h w"], contrast: Float[Array, ""], gain: float) -> Float[Array, "h w"]:
    """With a lower outline where that takes in an object's lesser parts and floods nothing.

    That is so where the object stands out, and where the outline crosses a plateau that has a gap below it.
    """
    height = jax.scipy.special.logit(coarse) / max(gain, 1e-3) + jnp.interp(contrast, *_LOWERING)
    on_outline, below = (2 + jnp.exp(-jnp.square((height + depth) / 0.07)).sum() for depth in (0, _GAP))
    return jax.nn.sigmoid(gain * (height + _GAP * jnp.clip(on_outline / below - _PLATEAU, 0, 1)))


def _on_patches(image: Float[Array, "H W *c"], patches: Patches) -> Float[Array, "h w *c"]:
    square = patches.features.shape[:2]
    if patches.grid is None:
        return jax.image.resize(image, (*square, *image.shape[2:]), "linear")
    return folding.as_patches(image, patches.grid, square)


def _decided(soft: Array, margin: float) -> Float[Array, ""]:
    """Of all that may be the object, the share that clearly is."""
    return jnp.sum(soft > 0.5 + margin) / jnp.maximum(jnp.sum(soft > 0.5 - margin), 1)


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
        marks: The photo's own examples, which its masks obey to the pixel.
        looks: With `square`, the small copies of features and photo by which `instances` are told apart.
        objects: The instances at a smaller size, if SAM has drawn them.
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
    marks: Marks | None = dataclasses.field(default=None, repr=False)
    looks: Float[np.ndarray, "r c k"] | None = dataclasses.field(default=None, repr=False)
    square: Pixels | None = dataclasses.field(default=None, repr=False)
    objects: Labels | None = dataclasses.field(default=None, repr=False)

    @functools.cached_property
    def mask(self) -> Bool[np.ndarray, "H W"]:
        return self.grey_mask() > 127

    @functools.cached_property
    def soft_mask(self) -> Float[np.ndarray, "H W"]:
        """From 0 to 1; `mask` is where it exceeds one half."""
        return self.grey_mask() / np.float32(255)

    @functools.cached_property
    def instances(self) -> Labels:
        """`mask` with a number for each object: 0 for the background, then from 1, the largest first."""
        return self.instances_in(self.mask)

    def instances_in(self, mask: Bool[np.ndarray, "H W"]) -> Labels:
        from cbnc_jax.coseg import instances  # SciPy's import is left to the runs that need it.

        objects = instances.split_instances(mask, self.square, self.looks) if self.objects is None else self.objects
        return instances.by_size(instances.spread(objects, mask))

    def grey_mask(self) -> np.ndarray:
        """`soft_mask` as bytes, from 0 to 255."""
        if self.status == "failed":
            raise ImageError(f"this photo has no mask: {self.error}")
        grey = enlarge(self.refined, self.shape)
        return self.marks.imposed(grey) if self.marks else grey

    def obeying(self, marks: Marks) -> "Result":
        """The object is there if anything is kept, and a mask that was given is certain."""
        soft = marks.imposed(enlarge(self.refined, self.refined.shape[:2])) / np.float32(255)
        result = dataclasses.replace(self, refined=soft, marks=marks)
        is_there = bool(soft.max() > 0.5 or result.grey_mask().max() > 127)
        if marks.is_whole:
            result = dataclasses.replace(result, presence=float(is_there), certainty=float(is_there))
        return dataclasses.replace(result, status="ok" if is_there else "absent")
