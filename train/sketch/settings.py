"""The settings of `python -m train.sketch`. Imports no JAX."""

import math
from typing import Literal

from cbnc_jax.coseg.settings import CutMethod, Preset
from cbnc_jax.errors import UsageError
from cbnc_jax.settings import Settings, within
from cbnc_jax.sketch.settings import ClassifierConfig, EdgeConfig, SampleConfig
from train.settings import LoopConfig


class SegmentConfig(Settings):
    """The co-segmentation behind `masks: cbnc`. For more control, run `cbnc segment` and pass its folder.

    Args:
        preset: As for `cbnc segment`.
        cut: The biased cut, the plain normalized cut, or none for the class relevance alone.
        refine: Refine the cut's outline.
    """

    preset: Preset = "default"
    cut: CutMethod = "biased"
    refine: bool = True


class SketchTraining(Settings):
    """A sketch classifier's training.

    Args:
        data: The folder that `photos`, `sketches` and `validation` are relative to; or the class folders themselves.
        demo: With no `data`, make some up.
        photos: To train on. Each is a folder of class folders, a list file, or tfds:NAME[@SPLIT].
        sketches: To test on, of the same kinds. They play no part in training.
        validation: Photos to test on, by their unmasked edges. They select nothing.
        masks: `cbnc`, `none`, or a folder of masks from any tool, laid out as the photos are.
        edge_maps: `detect`; `listed`, if the photos are edge maps already; or a folder of maps, laid out alike.
        held_out: With nothing else to test on, test on the edges of this share of each class's photos.
        epochs: Passes over the photos.
        least_steps: Go on beyond those passes until this many steps are done, as a few photos need.
        frozen_views: Leave the backbone as it is, and train the head on this many views of each photo.
        head: With `frozen_views`: train it by `gradient`, or solve for the `discriminant`, which needs no epochs.
        start_from: A finished run whose backbone replaces the pretrained one.
        preview_only: Stop after writing preview.png.
    """

    data: str | None = None
    demo: bool = False
    photos: tuple[str, ...] = ("photo",)
    sketches: tuple[str, ...] = ("sketch",)
    validation: tuple[str, ...] = ()
    masks: str = "cbnc"
    segment: SegmentConfig = SegmentConfig()
    edge_maps: str = "detect"
    edges: EdgeConfig = EdgeConfig()
    sample: SampleConfig = SampleConfig()
    network: ClassifierConfig = ClassifierConfig()
    held_out: float = within(0.1, 0, 0.5)
    epochs: float = within(30, 1e-6, 1e6)
    least_steps: int = within(0, 0)
    frozen_views: int | None = within(None, 1)
    head: Literal["gradient", "discriminant"] = "gradient"
    start_from: str | None = None
    loop: LoopConfig = LoopConfig()
    preview_only: bool = False

    def steps(self, samples: int) -> int:
        return max(self.least_steps, math.ceil(self.epochs * samples / self.loop.batch_size))

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.masks.lower() in ("none", "cbnc") and not self.masks.islower():
            raise UsageError(f"masks is {self.masks}; write it as {self.masks.lower()}, or ./{self.masks} for a folder")
        if self.head == "discriminant" and not self.frozen_views:
            raise UsageError("head is discriminant, which needs a frozen backbone; set frozen_views")
        if not self.photos:
            raise UsageError("photos is empty; list a folder of class folders, a list file, or tfds:NAME")
        if self.edge_maps == "listed" and (self.masks == "cbnc" or set(self.sample.inputs) != {"rbte"}):
            raise UsageError("edge_maps is `listed`, so there are no photos to segment or to show; give --masks")
