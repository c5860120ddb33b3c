"""The settings of `python -m train.coseg`. Imports no JAX."""

from cbnc_jax.features.settings import DINOV2_SMALL, Precision
from cbnc_jax.settings import Settings, within
from train.settings import LoopConfig


class CosegTraining(Settings):
    """The training of the patch heads and the outline network, from photos with no masks.

    Args:
        data: The folder that the next two are relative to.
        photos: Folders of class folders. Each class is co-segmented, which labels it.
        scenes: Folders of any photos. Each is labelled alone, and is a ground to paste on.
        per_class: At most this many photos of each class are used.
        made: How many mosaics are made, and as many pasted scenes, for the ViT to see.
        backbone: The ViT whose tokens the heads read.
        precision: Of the ViT's matrix products.
        head_steps: Batches for the patch heads.
        steps: Batches for the outline network.
    """

    data: str | None = None
    photos: tuple[str, ...] = ("sketchy/photo", "pacs/photo")
    scenes: tuple[str, ...] = ("bsds500/images",)
    per_class: int = within(14, 1)
    made: int = within(500, 1)
    backbone: str = DINOV2_SMALL
    precision: Precision = "float32"
    head_steps: int = within(1500, 1)
    steps: int = within(8000, 1)
    loop: LoopConfig = LoopConfig(8, 3e-3, "cosine", warm_up=100, weight_decay=0.03, save_every=500)
