"""The classifier's network, and its file."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, UInt8

from cbnc_jax.models.backbones import load_backbone
from cbnc_jax.models.layers import standardised
from cbnc_jax.models.own_files import encode_weights, read_weights
from cbnc_jax.models.resnet import ResNet, ResNetConfig
from cbnc_jax.models.vit import ViT, ViTConfig
from cbnc_jax.settings import from_dict, require_multiple
from cbnc_jax.sketch.settings import ClassifierConfig

FILE, KIND = "classifier.safetensors", "sketch classifier"


class SketchNetwork(nnx.Module):
    def __init__(self, config: ClassifierConfig, backbone: ResNet | ViT, classes: int, *, rngs: nnx.Rngs) -> None:
        self.config, self.backbone = config, backbone
        width = backbone.config.widths[-1] if isinstance(backbone, ResNet) else 2 * backbone.config.width
        self.head = nnx.Linear(
            width, classes, kernel_init=nnx.initializers.normal(0.01), precision="highest", rngs=rngs
        )

    def __call__(self, images: UInt8[Array, "n H W 3"]) -> Float[Array, "n classes"]:
        return self.head(self.features(images))

    def features(self, images: UInt8[Array, "n H W 3"]) -> Float[Array, "n d"]:
        pixels = images / 255
        if isinstance(self.backbone, ViT):
            output = self.backbone(pixels)
            return jnp.concatenate([output.class_token, output.tokens.mean((1, 2))], -1)
        # The paper feeds its strokes as ones on zeros.
        return self.backbone(pixels if self.config.style == "thin" else standardised(pixels))[-1].mean((1, 2))


class Trained(NamedTuple):
    network: SketchNetwork
    classes: list[str]


def pretrained_backbone(config: ClassifierConfig) -> ResNet | ViT:
    backbone = load_backbone(config.backbone, jnp.dtype(config.precision))
    if isinstance(backbone, ViT):
        require_multiple(config.size, backbone.config.patch, config.backbone)
    return backbone


def encode_classifier(network: SketchNetwork, classes: Sequence[str]) -> bytes:
    """The file stands alone: it holds the backbone too."""
    facts = {
        "classes": list(classes),
        "network": dataclasses.asdict(network.config),
        "family": type(network.backbone).__name__,
        "architecture": dataclasses.asdict(network.backbone.config),
    }
    return encode_weights(network, KIND, facts)


def load_classifier(path: Path) -> Trained:
    """`path` is a run's folder, or the file in it."""
    weights = read_weights(path / FILE if path.is_dir() else path, KIND)
    config, classes = ClassifierConfig(**weights.facts["network"]), weights.facts["classes"]
    families: dict[str, Any] = {"ResNet": (ResNet, ResNetConfig), "ViT": (ViT, ViTConfig)}
    family, architecture = families[weights.facts["family"]]
    shape = from_dict(architecture, weights.facts["architecture"])

    def build() -> SketchNetwork:
        rngs = nnx.Rngs(0)
        return SketchNetwork(config, family(shape, jnp.dtype(config.precision), rngs=rngs), len(classes), rngs=rngs)

    return Trained(weights.fill(build), classes)
