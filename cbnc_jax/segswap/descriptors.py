"""An image as the matchers see it: a feature for each cell, and one for the whole."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8

from cbnc_jax import __version__
from cbnc_jax.features.devices import BatchProgram, batch_size_for
from cbnc_jax.io.pixels import resize
from cbnc_jax.linalg import unit
from cbnc_jax.models.backbones import load_backbone
from cbnc_jax.models.layers import standardised
from cbnc_jax.models.resnet import ResNet
from cbnc_jax.models.vit import ViT
from cbnc_jax.models.weights_file import weights_digest
from cbnc_jax.segswap.settings import DescriptorConfig
from cbnc_jax.settings import require_multiple
from cbnc_jax.store.files import fingerprint

_RESNET_STAGES, _RESNET_STRIDE = 3, 16
_DIRECTIONS_OF_PLACE = 4


class Descriptor(NamedTuple):
    """Both of unit length."""

    cells: Float[np.ndarray, "h w d"]
    summary: Float[np.ndarray, " s"]


class Describer:
    def __init__(self, config: DescriptorConfig, devices: Sequence[jax.Device]) -> None:
        self.config, self.batch_size = config, batch_size_for(devices)
        self._backbone = backbone = load_backbone(config.backbone, jnp.dtype(config.precision), _RESNET_STAGES)
        if isinstance(backbone, ViT):
            self.stride, self.width = backbone.config.patch, backbone.config.width
        else:
            self.stride, self.width = _RESNET_STRIDE, backbone.config.widths[-1]
        require_multiple(config.size, self.stride, config.backbone)
        self.grid = config.size // self.stride
        self.program = BatchProgram(_describe, backbone, devices, self.batch_size)

    def __call__(self, photos: Sequence[UInt8[np.ndarray, "_H _W 3"]], grid: int | None = None) -> list[Descriptor]:
        """Each photo as a square of `grid` cells a side; by default, of the configured size."""
        squares = [resize(pixels, (self.stride * (grid or self.grid),) * 2) for pixels in photos]
        return [Descriptor(self._placeless(cells), summary) for cells, summary in self.program.map(squares)]

    @functools.cached_property
    def digest(self) -> str:
        """Changes if the descriptors would."""
        return fingerprint([__version__, self.config.size, self.config.precision, weights_digest(self._backbone)])

    def _placeless(self, cells: Float[np.ndarray, "h w d"]) -> Float[np.ndarray, "h w d"]:
        cells = cells - np.einsum("hwk,kd->hwd", np.einsum("hwd,kd->hwk", cells, self._of_place), self._of_place)
        return (cells / (np.linalg.norm(cells, axis=-1, keepdims=True) + 1e-12)).astype(
            jnp.dtype(self.config.precision)
        )

    @functools.cached_property
    def _of_place(self) -> Float[np.ndarray, "k d"]:
        """A ViT's tokens also say where they lie, which pulls matches to the same place. Noise shows only that."""
        if isinstance(self._backbone, ResNet):
            return np.zeros((0, self.width), np.float32)
        noise = np.random.default_rng(0).normal(128, 60, (self.config.size, self.config.size, 3))
        ((cells, _),) = self.program([noise.clip(0, 255).astype(np.uint8)])
        return np.linalg.eigh(np.cov(cells.reshape(-1, self.width).T))[1].T[-_DIRECTIONS_OF_PLACE:].astype(np.float32)


def _describe(backbone: ResNet | ViT, images: UInt8[Array, "n H W 3"]) -> tuple[Array, Array]:
    if isinstance(backbone, ViT):
        output = backbone(images / 255)
        return unit(output.tokens), unit(output.class_token)
    cells = backbone(standardised(images / 255))[-1]
    return cells, unit(jnp.cbrt(jnp.mean(cells**3, (1, 2))))  # Generalised mean pooling.
