"""The settings of co-segmentation, and the presets. Imports no JAX."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any, Literal

from cbnc_jax.errors import UsageError
from cbnc_jax.features import settings as models
from cbnc_jax.features.settings import AnyPrecision, FeatureConfig
from cbnc_jax.io.settings import Parser
from cbnc_jax.refine.settings import RefineConfig
from cbnc_jax.settings import Settings, require_choice, within

Preset = Literal["paper", "paper-s16", "fast", "default", "best", "sam"]
RelevanceMethod = Literal["principal", "recurring", "object"]
CutMethod = Literal["biased", "plain", "none"]
Graph = Literal["binary", "soft"]


class RelevanceConfig(Settings):
    """Step 1: what the photos have in common.

    Args:
        method: The paper's first principal direction, a vote for the salient thing that recurs, or the most
            object-like of the things that recur.
        sample: A group's model is fitted to at most this many of its photos.
        temperature: Beta, the temperature of the paper's softmax over the seeds.
        rounds: Rounds of looking for what recurs; more can drift to a background that recurs.
        prototype_weight: The weight of the recurring object against what is salient.
        absent_below: A photo whose presence is below this gets an empty mask; 0 keeps every mask.
        recurrence_weight: How much it counts that a thing is alike in all photos, against how like an object it is.
    """

    method: RelevanceMethod = "principal"
    sample: int = within(90, 1, 10_000)
    temperature: float = within(0.5, 1e-3, 1e3)
    rounds: int = within(2, 1, 10_000)
    prototype_weight: float = within(0.5, 0, 1e3)
    absent_below: float = within(0.0, 0, 1)
    recurrence_weight: float = within(6.0, 0, 1e3)


class CutConfig(Settings):
    """Step 2: cut each photo's graph of patches.

    Args:
        method: The cut biased by the seeds, the plain normalized cut, or none for the relevance alone.
        graph: The paper's thresholded similarity, or a soft one that also sees colour.
        tau: The cosine at which the binary graph links two patches.
        sharpness: How fast the soft graph's links fade as features differ.
        colour_sharpness: How fast they fade as colours differ.
        epsilon: The weakest link, which keeps the graph connected.
        gamma: The shift of the eigenvalues; the more negative, the closer the cut keeps to the seeds.
        eigenvectors: How many are summed; null takes all that the solver finds.
        steps: Lanczos steps.
        tolerance: A cut with a larger residual is solved again with four times the steps, and failed after that.
        threshold: The outline's level on the cut's vector, which is stretched from 0 to 1.
        threshold_per_mean: How much of that vector's mean is added to the level.
        gain: How steeply the coarse mask rises across the level.
        trim: Take the halo off the coarse mask, by a small network. Only the default backbone has one.
    """

    method: CutMethod = "biased"
    graph: Graph = "binary"
    tau: float = within(0.2, -1, 1)
    sharpness: float = within(12.0, 0, 1e3)
    colour_sharpness: float = within(6.0, 0, 1e3)
    epsilon: float = within(1e-5, 1e-12, 1)
    gamma: float = within(1e-4, -1e3, 1)
    eigenvectors: int | None = within(16, 1)
    steps: int = within(64, 2, 1024)
    tolerance: float = within(1e-3, 0, 1e3)
    threshold: float = within(0.1, -1, 1)
    threshold_per_mean: float = within(0.9, -1, 1)
    gain: float = within(8.0, 0, 1e3)
    trim: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.eigenvectors or 0) > self.steps:
            raise UsageError(f"steps is {self.steps}; it must be at least eigenvectors, {self.eigenvectors}")


_OBJECT = RelevanceConfig("object", absent_below=0.37)
_SOFT_CUT = CutConfig(
    graph="soft",
    epsilon=1e-6,
    gamma=-0.1,
    eigenvectors=None,
    steps=20,
    threshold=0.73,
    threshold_per_mean=-0.25,
    trim=True,
)


class CosegConfig(Settings):
    """Co-segmentation. The defaults are those of the preset `default`; `load_config` starts from any preset.

    Args:
        preset: The starting point for all other settings.
        class_features: The features that are compared between photos.
        graph_features: The features that are compared within a photo.
        close_up: Segment any object that leaves room a second time, on a crop round it.
        precision: Of the ViT's matrix products; auto is the faster on this machine. All after it is float32.
        batch_size: Photos for each device at a time; null is 1 on a CPU, and up to 32 on an accelerator.
        keep_aspect: Show the ViT each photo in its own proportions, with as many patches as the square would have.
        small_object: Look closer, on one or two crops, at objects thinner than this many patches; 0 never does.
        weights: The folder of a run of `python -m train.coseg`; null takes the shipped networks.
        sam: A SAM 2 model that draws each object's outline: its name on huggingface.co, or its folder.
        sam_size: The side of the square that it sees, a multiple of 32.
    """

    preset: Preset = "default"
    class_features: FeatureConfig = FeatureConfig(facet="tokens")
    graph_features: FeatureConfig = FeatureConfig(facet="both")
    relevance: RelevanceConfig = _OBJECT
    cut: CutConfig = _SOFT_CUT
    refine: RefineConfig = RefineConfig("network", 256)
    close_up: bool = False
    precision: AnyPrecision = "auto"
    batch_size: int | None = within(None, 1, 4096)
    keep_aspect: bool = True
    small_object: float = within(2.0, 0, 1e3)
    weights: str | None = None
    sam: str | None = None
    sam_size: int = within(1024, 128, 2048)


def _paper(preset: Preset, dino: str, size: int) -> CosegConfig:
    return CosegConfig(
        preset,
        class_features=FeatureConfig(models.IMAGENET_S16, 256, "keys"),
        graph_features=FeatureConfig(dino, size, "keys"),
        relevance=RelevanceConfig(),
        cut=CutConfig(),
        refine=RefineConfig(),
        keep_aspect=False,
        small_object=0,
    )


PRESETS: dict[str, CosegConfig] = {
    "paper": _paper("paper", models.DINO_S8, 256),
    # At 512 pixels, DINO's ViT-S/16 has the 32 x 32 patches of its ViT-S/8 at 256.
    "paper-s16": _paper("paper-s16", models.DINO_S16, 512),
    "fast": CosegConfig(
        "fast",
        class_features=FeatureConfig(size=224, facet="tokens"),
        graph_features=FeatureConfig(size=224, facet="both"),
        refine=RefineConfig("network", 176),
        small_object=0,
    ),
    "default": CosegConfig(),
    "best": CosegConfig(
        "best",
        graph_features=FeatureConfig(size=448, facet="both"),
        refine=RefineConfig("network", 352),
        close_up=True,
        small_object=4.0,
    ),
    "sam": CosegConfig("sam", sam=models.SAM_TINY),
}


# The settings that release 0.1.0 lacks, at the values that do what it did.
_SINCE_FIRST_RELEASE: dict[str, dict[str, Any]] = {
    "": {"keep_aspect": False, "small_object": 0, "weights": None, "sam": None, "sam_size": 1024},
    "relevance": {"recurrence_weight": 6},
    "cut": {"trim": False},
}


def completed(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Settings as any release stored them, with those that it lacked."""
    sections = {name: added | stored[name] for name, added in _SINCE_FIRST_RELEASE.items() if name in stored}
    return _SINCE_FIRST_RELEASE[""] | dict(stored) | sections if sections else dict(stored)


def shortened(settings: Mapping[str, Any], section: str = "") -> dict[str, Any]:
    """The reverse, so that settings which do what release 0.1.0 did are known for the same."""
    added = _SINCE_FIRST_RELEASE[section].items()
    kept = {name: value for name, value in settings.items() if (name, value) not in added}
    return kept | {name: shortened(kept[name], name) for name in _SINCE_FIRST_RELEASE if name in kept}


def untrained(config: CosegConfig) -> CosegConfig:
    """A preset with none of this project's weights, as it was in release 0.1.0."""
    return dataclasses.replace(
        config,
        relevance=dataclasses.replace(config.relevance, method="recurring"),
        cut=dataclasses.replace(config.cut, trim=False),
        refine=RefineConfig("crf", 160 if config.preset == "fast" else 192),
        **_SINCE_FIRST_RELEASE[""],
    )


def preset_config(preset: str) -> CosegConfig:
    require_choice("preset", preset, tuple(PRESETS))
    return PRESETS[preset]


def load_config(
    preset: str = "default", overrides: Mapping[str, Any] | None = None, file: str | os.PathLike | None = None
) -> CosegConfig:
    """A preset, changed by a YAML file and then by `overrides`, such as `{"cut.tau": 0.3}`."""
    parser, start = Parser("cbnc segment", settings=CosegConfig, presets=PRESETS), vars(preset_config(preset))
    arguments = [] if file is None else [f"--config={os.fspath(file)}"]
    return parser.read(arguments, lambda given: start, overrides=overrides)[0]
