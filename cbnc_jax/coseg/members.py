"""Groups and their photos, as they pass through the pipeline."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cbnc_jax.coseg.class_model import ClassModel
from cbnc_jax.coseg.close_up import Window
from cbnc_jax.coseg.hints import Hints
from cbnc_jax.coseg.segment import PhotoFeatures, Result, Segmentation
from cbnc_jax.coseg.sums import FeatureBatch
from cbnc_jax.features.extractor import Inputs
from cbnc_jax.io.images import ImageSource, Photo
from cbnc_jax.io.marks import Marks
from cbnc_jax.io.pixels import Pixels
from cbnc_jax.runtime.programs import Devices

_FIT_ON_CPU, _FIT_ON_OTHERS = 8, 32  # Photos at a time.


@dataclasses.dataclass(eq=False)
class Group:
    """Without a `model`, one is fitted to the first `sample` members. `unread` names those of them that failed.

    The members with `lessons` are among those, or are the `further` ones that follow. The `prior` is the model
    before it learns from them. Photos that are `left_over` from sorting share nothing, and are absent unless marked.
    """

    model: ClassModel | None = None
    sample: int = 0
    name: str = ""
    further: int = 0
    prior: ClassModel | None = None
    has_marks: bool = False
    left_over: bool = False
    key: str = ""  # Equal in copies that would get the same model.
    unread: list[str] = dataclasses.field(default_factory=list)


@dataclasses.dataclass(eq=False)
class Member:
    """A photo on its way: the value of its job at every stage. One that is not `wanted` only helps to fit the model.

    Its own mask obeys its `marks`, and its group's model learns from its `lessons`. `recall` may know its features.
    """

    group: Group
    source: ImageSource
    features: PhotoFeatures | None = None
    wanted: bool = True
    marks: Marks | None = None
    lessons: Sequence[Marks] = ()
    hints: Hints | None = None
    recall: Callable[[], PhotoFeatures | None] | None = None
    inputs: Inputs = dataclasses.field(init=False)
    photo: Photo = dataclasses.field(init=False)
    square: Pixels = dataclasses.field(init=False)
    found: Segmentation = dataclasses.field(init=False)
    result: Result = dataclasses.field(init=False)
    crops: list[tuple[Window, "Member"]] = dataclasses.field(init=False)


def in_fit_batches(devices: Devices, members: Sequence[Member], *beside: Sequence[Any]) -> list[tuple[Any, ...]]:
    """On the first device: each batch of class features, and after it the same rows of each sequence `beside`."""
    size = _FIT_ON_CPU if devices.all[0].platform == "cpu" else _FIT_ON_OTHERS
    first_device, batches = Devices(devices.all[:1], size), []
    rows = list(zip((member.features.for_class[:3] for member in members if member.features), *beside, strict=True))
    for start in range(0, len(rows), size):
        (features, *others), *rest = first_device.gather(rows[start : start + size])
        batches.append((FeatureBatch(features, np.arange(size) < len(rows) - start, *others), *rest))
    return batches
