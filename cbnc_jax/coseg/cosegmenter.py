"""Co-segmentation from Python."""

import logging
import os
from collections.abc import Iterable, Iterator

import numpy as np

from cbnc_jax.coseg.class_model import ClassModel
from cbnc_jax.coseg.executor import Entry, Executor, Group
from cbnc_jax.coseg.result import Result
from cbnc_jax.coseg.settings import PRESETS, CosegConfig
from cbnc_jax.coseg.stages import Stages
from cbnc_jax.errors import ImageError
from cbnc_jax.features.backbone import Backbone
from cbnc_jax.features.devices import local_devices
from cbnc_jax.io.folders import sample_first
from cbnc_jax.io.images import ImageSource, several
from cbnc_jax.refine.refiner import Refiner
from cbnc_jax.settings import require_choice

log = logging.getLogger(__name__)

SINGLE_PHOTO = "A single photo shares nothing with another, so its mask is of its most salient object."


class Cosegmenter:
    """Finds the object that photos share. Photos are paths, PIL images or arrays, of any sizes.

    Args:
        config: A preset's name, or settings from `load_config`.
        backbone: Your own features, in place of the ViTs.
        refiner: Your own third step.
        device: `cpu`, `gpu` or `tpu`; all local devices of that kind are used. By default, the best there is.
    """

    def __init__(
        self,
        config: str | CosegConfig = "default",
        *,
        backbone: Backbone | None = None,
        refiner: Refiner | None = None,
        device: str | None = None,
    ) -> None:
        if isinstance(config, str):
            require_choice("preset", config, tuple(PRESETS))
            config = PRESETS[config]
        self.config = config
        self.stages = Stages(config, local_devices(device), backbone, refiner)
        self.executor = Executor(self.stages)

    def __call__(self, images: Iterable[ImageSource]) -> list[Result]:
        """A result for each photo of one group, in order. A file that cannot be read has status `failed`."""
        entries = self._sample_first(images)
        if len(entries) == 1:
            log.warning(SINGLE_PHOTO)
        outcomes = self.executor.segment([Group(entries, sample=self.config.relevance.sample)])
        results = {outcome.entry.tag: outcome.result for outcome in outcomes}
        return [results[index] for index in range(len(entries))]

    def fit(self, images: Iterable[ImageSource]) -> ClassModel:
        """What one group has in common, for `stream`."""
        sample = self.config.relevance.sample
        group = Group(self._sample_first(images)[:sample], sample=sample)
        for entry, result in self.executor.fit([group]):
            if result and result.error:
                log.warning("%s: %s", entry.source if _is_path(entry.source) else f"photo {entry.tag}", result.error)
        if group.model is None:
            raise ImageError("there is nothing to fit a class model to; give photos that are readable and not blank")
        return group.model

    def stream(self, images: Iterable[ImageSource], model: ClassModel) -> Iterator[Result]:
        """A result for each photo, in order, reading only a few batches ahead."""
        group = Group(map(Entry, several(images)), self.stages.check(model))
        return (outcome.result for outcome in self.executor.segment([group]))

    def warm_up(self) -> None:
        """Compiles every stage now, so that the next call is not slowed by it."""
        self(np.random.default_rng(0).integers(256, size=(9, 64, 64, 3), dtype=np.uint8))

    def _sample_first(self, images: Iterable[ImageSource]) -> list[Entry]:
        sources = list(several(images))
        names = [str(source if _is_path(source) else index) for index, source in enumerate(sources)]
        return [Entry(sources[index], index) for index in sample_first(names, self.config.relevance.sample)]


def _is_path(source: object) -> bool:
    return isinstance(source, str | os.PathLike)
