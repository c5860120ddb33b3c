"""What a backbone is, and several kinds of features from one batch of photos, with each network run once."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, UInt8

from cbnc_jax.errors import UsageError, traceable
from cbnc_jax.features.settings import AnyPrecision, Facet, FeatureConfig
from cbnc_jax.io.pixels import resize
from cbnc_jax.linalg import unit
from cbnc_jax.models import folding, hub
from cbnc_jax.models.own_files import weights_digest
from cbnc_jax.models.patch_heads import PatchHeads
from cbnc_jax.models.vit import ViT, ViTOutput
from cbnc_jax.models.vit_weights import load_vit
from cbnc_jax.runtime.programs import Devices, Program
from cbnc_jax.settings import require_multiple

# Keys sharpen the graph at an object's outline, and tokens tell objects apart.
_SHARE_OF_KEYS = 0.2


class Backbone(Protocol):
    """Any function that JAX can trace, of RGB from 0 to 1. A pytree's arrays, as in a Flax module, are passed in."""

    def __call__(self, images: Float[Array, "n H W 3"], /) -> Float[Array, "n h w d"]: ...


class Attention(NamedTuple):
    """What a ViT's class token holds, where it looks, and the log odds that each patch is of some object.

    The `gist` is what the photo shows, with more of its object than of its scene. It has length one.
    """

    summary: Float[Array, "*n d"]
    saliency: Float[Array, "*n h w"]
    objectness: Float[Array, "*n h w"] | None = None
    gist: Float[Array, "*n 2*d"] | None = None


def select_facet(output: ViTOutput, facet: Facet) -> Float[Array, "n h w d"]:
    if facet != "both":
        return getattr(output, facet)
    keys = unit(output.keys - output.keys.mean((1, 2), keepdims=True))
    return jnp.concatenate([(1 - _SHARE_OF_KEYS) ** 0.5 * unit(output.tokens), _SHARE_OF_KEYS**0.5 * keys], axis=-1)


def class_attention(output: ViTOutput, objectness: Float[Array, "n h w"] | None = None) -> Attention:
    """The saliency is the last block's attention logit, summed over heads: a softmax would keep only the peaks."""
    saliency = jnp.sum(output.keys * output.class_query[:, None, None], axis=-1)
    weights = jnp.ones_like(saliency) if objectness is None else jax.nn.sigmoid(objectness)
    pooled = jnp.einsum("nhw,nhwd->nd", weights, unit(output.tokens), precision="highest")
    gist = unit(jnp.concatenate([unit(output.class_token), unit(pooled)], -1))
    return Attention(output.class_token, saliency, objectness, gist)


class Patches(NamedTuple):
    """With a `grid`, all maps are folded: see `models.folding`. `cues` are for `PatchHeads.trim`."""

    features: Float[Array | np.ndarray, "*n h w d"]
    attention: Attention | None = None
    grid: Int[Array | np.ndarray, "*n 2"] | None = None
    cues: Float[Array | np.ndarray, "*n h w c"] | None = None

    @property
    def true_grid(self) -> Int[Array, "2"]:
        """Of one photo."""
        return jnp.asarray(self.features.shape[:2] if self.grid is None else self.grid)


class Square(NamedTuple):
    """A photo as a network takes it."""

    pixels: UInt8[Any, "*n S S 3"]
    grid: Int[Any, "*n 2"] | None = None


Inputs = Mapping[tuple[str, int], Square]  # For each model and size.


class Extractor:
    """`backbone`, if given, stands in for every model, and sees squares of the sizes in `configs`.

    `heads` read the tokens of the model that they were trained on, and no other's.
    """

    def __init__(
        self,
        configs: Sequence[FeatureConfig],
        precision: AnyPrecision,
        devices: Devices,
        backbone: Backbone | None = None,
        keep_aspect: bool = False,
        heads: PatchHeads | None = None,
    ) -> None:
        self.configs, self._patch_to_fold = tuple(configs), dict[str, int]()
        self.weight_digests: dict[str, str] = {}
        self.heads_digest = heads and weights_digest(heads)
        if backbone is not None:
            is_pytree = all(isinstance(leaf, jax.Array | np.ndarray) for leaf in jax.tree.leaves(backbone))
            weights = backbone if is_pytree else jax.tree_util.Partial(backbone)
            self.program = Program(self._run_backbone, weights, devices)
            return
        vits, self._dtype = {}, devices.dtype(precision)
        for config in configs:
            if config.model not in vits:
                files = hub.locate(config.model)
                self.weight_digests[config.model] = files.sha256
                with devices.default():
                    vits[config.model] = load_vit(files, self._dtype)
            require_multiple(config.size, vits[config.model].config.patch, config.model)
        if keep_aspect:
            self._patch_to_fold = {model: vit.config.patch for model, vit in vits.items()}
        understood = {model: heads for model in vits if heads and heads.backbone == self.weight_digests[model]}
        self.program = Program(self._run_vits, (vits, understood), devices, self.configs)

    def prepare(self, pixels: UInt8[np.ndarray, "H W 3"]) -> Inputs:
        """One row of input for `program`, which returns a `Patches` for each config."""

        @functools.cache
        def square(size: int, patch: int | None) -> Square:
            if patch is None:
                return Square(resize(pixels, (size, size)))
            grid = folding.grid_for(pixels.shape, size // patch)
            return Square(folding.fold_pixels(resize(pixels, tuple(patch * grid)), patch, size // patch), grid)

        return {(c.model, c.size): square(c.size, self._patch_to_fold.get(c.model)) for c in self.configs}

    def _run_vits(self, networks: tuple[Mapping[str, ViT], Mapping[str, PatchHeads]], inputs: Inputs) -> list[Patches]:
        vits, heads = networks
        outputs = {(model, size): vits[model](pixels / 255, grid) for (model, size), (pixels, grid) in inputs.items()}

        def patches(config: FeatureConfig) -> Patches:
            output, grid = outputs[config.model, config.size], inputs[config.model, config.size].grid
            read = heads.get(config.model)
            objectness, cues = read(output.tokens, output.early_tokens) if read else (None, None)
            # No finer than the network's own arithmetic, which halves what a group holds in memory.
            features = select_facet(output, config.facet).astype(self._dtype)
            # The class token can be compared with output tokens only.
            attention = class_attention(output, objectness) if config.facet == "tokens" else None
            return Patches(features, attention, grid, cues)

        return [patches(config) for config in self.configs]

    def _run_backbone(self, backbone: Backbone, inputs: Inputs) -> list[Patches]:
        squares = {size: square.pixels for (_, size), square in inputs.items()}
        with traceable("backbone", "call it yourself, and pass what it returns as `features`"):
            features = {size: backbone(batch / 255) for size, batch in squares.items()}
        for batch in features.values():
            if batch.ndim != 4:
                raise UsageError(f"the backbone returned shape {batch.shape}; it must be [images, rows, columns, d]")
        return [Patches(features[config.size]) for config in self.configs]
