"""Several kinds of features from one batch of photos, with each network run once."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8

from cbnc_jax.errors import UsageError
from cbnc_jax.features.backbone import Attention, Backbone, class_attention, select_facet
from cbnc_jax.features.devices import BatchProgram
from cbnc_jax.features.settings import FeatureConfig, Precision
from cbnc_jax.io.pixels import resize
from cbnc_jax.models import hub
from cbnc_jax.models.vit_weights import load_vit
from cbnc_jax.settings import require_multiple


class Patches(NamedTuple):
    features: Float[Array | np.ndarray, "*n h w d"]
    attention: Attention | None = None


class Extractor:
    """`backbone`, if given, stands in for every model; the sizes still come from `configs`."""

    def __init__(
        self,
        configs: Sequence[FeatureConfig],
        precision: Precision,
        devices: Sequence[jax.Device],
        batch_size: int,
        backbone: Backbone | None = None,
    ) -> None:
        self.configs = tuple(configs)
        self.weight_digests: dict[str, str] = {}
        if backbone is not None:
            is_pytree = all(isinstance(leaf, jax.Array | np.ndarray) for leaf in jax.tree.leaves(backbone))
            weights = backbone if is_pytree else jax.tree_util.Partial(backbone)
            self.program = BatchProgram(self._run_backbone, weights, devices, batch_size)
            return
        vits = {}
        for config in configs:
            if config.model not in vits:
                files = hub.locate(config.model)
                self.weight_digests[config.model] = files.sha256
                with jax.default_device(devices[0]):
                    vits[config.model] = load_vit(files, jnp.dtype(precision))
            require_multiple(config.size, vits[config.model].config.patch, config.model)
        self._dtype = jnp.dtype(precision)
        self.program = BatchProgram(self._run_vits, vits, devices, batch_size)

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
        features = {size: backbone(batch / 255) for size, batch in images.items()}
        for batch in features.values():
            if batch.ndim != 4:
                raise UsageError(f"the backbone returned shape {batch.shape}; it must be [images, rows, columns, d]")
        return [Patches(features[config.size]) for config in self.configs]
