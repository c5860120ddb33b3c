"""What a backbone is, and several kinds of features from one batch of photos, with each network run once."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8

from cbnc_jax.errors import UsageError, traceable
from cbnc_jax.features.settings import Facet, FeatureConfig, Precision
from cbnc_jax.io.pixels import resize
from cbnc_jax.linalg import unit
from cbnc_jax.models import hub
from cbnc_jax.models.vit import ViTOutput
from cbnc_jax.models.vit_weights import load_vit
from cbnc_jax.runtime.programs import Devices, Program
from cbnc_jax.settings import require_multiple

# Keys sharpen the graph at an object's outline, and tokens tell objects apart.
_SHARE_OF_KEYS = 0.2


class Backbone(Protocol):
    """Any function that JAX can trace, of RGB from 0 to 1. A pytree's arrays, as in a Flax module, are passed in."""

    def __call__(self, images: Float[Array, "n H W 3"], /) -> Float[Array, "n h w d"]: ...


class Attention(NamedTuple):
    """What a ViT's class token holds, and where it looks."""

    summary: Float[Array, "*n d"]
    saliency: Float[Array, "*n h w"]


def select_facet(output: ViTOutput, facet: Facet) -> Float[Array, "n h w d"]:
    if facet != "both":
        return getattr(output, facet)
    keys = unit(output.keys - output.keys.mean((1, 2), keepdims=True))
    return jnp.concatenate([(1 - _SHARE_OF_KEYS) ** 0.5 * unit(output.tokens), _SHARE_OF_KEYS**0.5 * keys], axis=-1)


def class_attention(output: ViTOutput) -> Attention:
    """The saliency is the last block's attention logit, summed over heads: a softmax would keep only the peaks."""
    return Attention(output.class_token, jnp.sum(output.keys * output.class_query[:, None, None], axis=-1))


class Patches(NamedTuple):
    features: Float[Array | np.ndarray, "*n h w d"]
    attention: Attention | None = None


class Extractor:
    """`backbone`, if given, stands in for every model; the sizes still come from `configs`."""

    def __init__(
        self,
        configs: Sequence[FeatureConfig],
        precision: Precision,
        devices: Devices,
        backbone: Backbone | None = None,
    ) -> None:
        self.configs = tuple(configs)
        self.weight_digests: dict[str, str] = {}
        if backbone is not None:
            is_pytree = all(isinstance(leaf, jax.Array | np.ndarray) for leaf in jax.tree.leaves(backbone))
            weights = backbone if is_pytree else jax.tree_util.Partial(backbone)
            self.program = Program(self._run_backbone, weights, devices)
            return
        vits = {}
        for config in configs:
            if config.model not in vits:
                files = hub.locate(config.model)
                self.weight_digests[config.model] = files.sha256
                with devices.default():
                    vits[config.model] = load_vit(files, jnp.dtype(precision))
            require_multiple(config.size, vits[config.model].config.patch, config.model)
        self._dtype = jnp.dtype(precision)
        self.program = Program(self._run_vits, vits, devices)

    def prepare(self, pixels: UInt8[np.ndarray, "H W 3"]) -> dict[int, UInt8[np.ndarray, "s s 3"]]:
        """One row of input for `program`, which returns a `Patches` for each config."""
        return {size: resize(pixels, (size, size)) for size in {config.size for config in self.configs}}

    def _run_vits(self, vits: Mapping[str, Callable], images: Mapping[int, Array]) -> list[Patches]:
        passes = dict.fromkeys((config.model, config.size) for config in self.configs)
        outputs = {(model, size): vits[model](images[size] / 255) for model, size in passes}

        def patches(config: FeatureConfig) -> Patches:
            output = outputs[config.model, config.size]
            # No finer than the network's own arithmetic, which halves what a group holds in memory.
            features = select_facet(output, config.facet).astype(self._dtype)
            # The class token can be compared with output tokens only.
            return Patches(features, class_attention(output) if config.facet == "tokens" else None)

        return [patches(config) for config in self.configs]

    def _run_backbone(self, backbone: Backbone, images: Mapping[int, Array]) -> list[Patches]:
        with traceable("backbone", "call it yourself, and pass what it returns as `features`"):
            features = {size: backbone(batch / 255) for size, batch in images.items()}
        for batch in features.values():
            if batch.ndim != 4:
                raise UsageError(f"the backbone returned shape {batch.shape}; it must be [images, rows, columns, d]")
        return [Patches(features[config.size]) for config in self.configs]
