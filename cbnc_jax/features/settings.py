"""Which features to take from which network. Imports no JAX."""

from typing import Literal

from cbnc_jax.settings import Settings, within

Facet = Literal["keys", "tokens", "both"]
Precision = Literal["bfloat16", "float32"]
AnyPrecision = Literal["auto", "bfloat16", "float32"]

IMAGENET_S16 = "timm/vit_small_patch16_224.augreg_in21k_ft_in1k"
DINO_S8 = "timm/vit_small_patch8_224.dino"
DINO_S16 = "timm/vit_small_patch16_224.dino"
DINOV2_SMALL = "facebook/dinov2-with-registers-small"
SAM_TINY = "facebook/sam2.1-hiera-tiny"
RESNET_18 = "timm/resnet18.tv_in1k"


class FeatureConfig(Settings):
    """Patch features.

    Args:
        model: A timm ViT or a DINOv2 model: its name on huggingface.co, or its folder.
        size: Photos are resized to a square of this side, a multiple of the model's patch.
        facet: The last block's attention keys, its output tokens, or both.
    """

    model: str = DINOV2_SMALL
    size: int = within(336, 16, 1024)
    facet: Facet = "tokens"


class DescriptorConfig(Settings):
    """The frozen features that are matched.

    Args:
        backbone: A DINOv2 model, a timm ViT or a ResNet: its name on huggingface.co, its folder, or a ResNet's file,
            such as MoCo-v2's.
        size: Images are resized to a square of this side, a multiple of the backbone's stride.
        precision: What matrix products read; auto is the faster on this machine.
    """

    backbone: str = DINOV2_SMALL
    size: int = within(448, 64, 1024)
    precision: AnyPrecision = "auto"


def as_keyed(precision: AnyPrecision) -> Precision:
    """Results of `auto` are filed as of one type on all machines, so a run that resumes on another redoes nothing."""
    return "bfloat16" if precision == "auto" else precision
