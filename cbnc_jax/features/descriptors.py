"""An image as the matchers see it: a feature for each patch and one for the whole, computed once."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8

from cbnc_jax.features.files import FileFeatures
from cbnc_jax.features.settings import DescriptorConfig, as_keyed
from cbnc_jax.io.images import ImageSource, Photo, read_photo
from cbnc_jax.io.pixels import resize
from cbnc_jax.linalg import unit
from cbnc_jax.models.backbones import digest_in, load_backbone
from cbnc_jax.models.layers import standardised
from cbnc_jax.models.resnet import ResNet
from cbnc_jax.models.vit import ViT
from cbnc_jax.runtime.programs import Devices, Program
from cbnc_jax.runtime.runner import Stage, on_host, stream
from cbnc_jax.settings import require_multiple
from cbnc_jax.store.files import REVISION, fingerprint

_RESNET_STAGES, _RESNET_STRIDE = 3, 16
_POSITIONAL_DIRECTIONS, _FEW = 4, 8

PatchFeatures = Float[np.ndarray, "h w d"]


class Descriptor(NamedTuple):
    """A feature for each patch, and one for the whole image. Both are of unit length."""

    cells: PatchFeatures
    summary: Float[np.ndarray, " s"]


class Describer:
    def __init__(self, config: DescriptorConfig, devices: Devices) -> None:
        self.config = config
        with devices.default():
            self._backbone = backbone = load_backbone(config.backbone, devices.dtype(config.precision), _RESNET_STAGES)
        if isinstance(backbone, ViT):
            self.stride, self.width = backbone.config.patch, backbone.config.width
        else:
            self.stride, self.width = _RESNET_STRIDE, backbone.config.widths[-1]
        require_multiple(config.size, self.stride, config.backbone)
        self.grid = config.size // self.stride
        self.program = Program(_describe, backbone, devices, ())

    def __call__(self, photos: Sequence[UInt8[np.ndarray, "_H _W 3"]], grid: int | None = None) -> list[Descriptor]:
        """Each photo as a square of `grid` patches a side; by default, of the configured size."""
        return list(stream(photos, *self.stages(self.program if len(photos) >= _FEW else self.program.single, grid)))

    def read(self, image: ImageSource) -> Photo:
        """No larger than describing needs."""
        return read_photo(image, (2 * self.config.size) ** 2)

    def stages(self, program: Program, grid: int | None = None) -> list[Stage]:
        """From pixels to a `Descriptor`."""

        def finish(output: tuple[np.ndarray, np.ndarray]) -> Descriptor:
            patches, summary = output
            along = np.einsum("hwd,kd->hwk", patches, self._positional)
            patches = patches - np.einsum("hwk,kd->hwd", along, self._positional)
            patches /= np.linalg.norm(patches, axis=-1, keepdims=True) + 1e-12
            return Descriptor(patches.astype(jnp.dtype(as_keyed(self.config.precision))), summary)

        side = self.stride * (grid or self.grid)
        return [on_host(lambda pixels: resize(pixels, (side, side))), program.stage, on_host(finish)]

    @functools.cached_property
    def digest(self) -> str:
        """Changes if the descriptors would."""
        precision = as_keyed(self.config.precision)
        return fingerprint([REVISION, self.config.size, precision, digest_in(self._backbone, precision)])

    @functools.cached_property
    def _positional(self) -> Float[np.ndarray, "k d"]:
        """A ViT's tokens also say where they lie, which pulls matches to the same place. Noise shows only that."""
        if isinstance(self._backbone, ResNet):
            return np.zeros((0, self.width), np.float32)
        noise = np.random.default_rng(0).normal(128, 60, (self.config.size, self.config.size, 3))
        ((patches, _),) = self.program.single([noise.clip(0, 255).astype(np.uint8)])
        _, directions = np.linalg.eigh(np.cov(patches.reshape(-1, self.width).T))
        return directions.T[-_POSITIONAL_DIRECTIONS:].astype(np.float32)


class DescriptorCache(FileFeatures):
    """Only the summaries stay in memory."""

    def __init__(self, describer: Describer, folder: Path) -> None:
        super().__init__(folder / describer.digest[:12], describer.read)
        self._stages = describer.stages(describer.program)
        self.summaries: dict[Path, Float[np.ndarray, " s"]] = {}

    def add(self, paths: Sequence[Path], mirrored: bool = False) -> None:
        label = "Describing mirror images" if mirrored else "Describing"
        for path, arrays in self._added(paths, self._stages, "summary", label, mirrored):
            if arrays is None:
                self.summaries.pop(path, None)
            else:
                self.summaries.setdefault(path, arrays["summary"])

    def patches(self, path: Path, mirrored: bool = False) -> PatchFeatures:
        return self._arrays(path, mirrored)["cells"]


def _describe(backbone: ResNet | ViT, images: UInt8[Array, "n H W 3"]) -> tuple[Array, Array]:
    if isinstance(backbone, ViT):
        output = backbone(images / 255)
        return unit(output.tokens), unit(output.class_token)
    patches = backbone(standardised(images / 255))[-1]
    return patches, unit(jnp.cbrt(jnp.mean(patches**3, (1, 2))))  # Generalised mean pooling.
