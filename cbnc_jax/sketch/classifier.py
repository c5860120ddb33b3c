"""Sketch classification from Python."""

import dataclasses
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import scipy.special
from jaxtyping import Float

from cbnc_jax.errors import ImageError, UsageError, some_of
from cbnc_jax.features.devices import BatchProgram, batch_size_for, local_devices
from cbnc_jax.features.streams import chunked, parallel_map, usable_cores
from cbnc_jax.io.images import ImageSource, several
from cbnc_jax.models.conv import for_inference
from cbnc_jax.sketch.ink import Ink, read_ink
from cbnc_jax.sketch.network import SketchNetwork, load_classifier
from cbnc_jax.sketch.rbte import Strokes
from cbnc_jax.sketch.views import SCALES, render, scaled_views, single_view

Status = Literal["ok", "blank", "failed"]


@dataclasses.dataclass(frozen=True)
class Prediction:
    """Every class, best first. Both lists are empty unless the status is `ok`."""

    labels: list[str]
    probabilities: list[float]
    status: Status = "ok"
    error: str | None = None


class Reading(NamedTuple):
    logits: Float[np.ndarray, "views classes"] | None
    status: Status = "ok"
    error: str | None = None


class SketchClassifier:
    """Names what sketches show. Sketches are paths, PIL images or arrays, of any sizes.

    Args:
        checkpoint: A folder from `python -m train.sketch`, or the classifier.safetensors in it.
        classes: Rank only these.
        multi_scale: Average three views of the drawing alone; otherwise look once at the whole page.
        device: `cpu`, `gpu` or `tpu`. By default, the best there is.
    """

    def __init__(
        self,
        checkpoint: str | os.PathLike,
        *,
        classes: Sequence[str] | None = None,
        multi_scale: bool = True,
        device: str | None = None,
    ) -> None:
        devices = local_devices(device)
        self.network, known = load_classifier(Path(checkpoint).expanduser())
        self.classes = known if classes is None else list(dict.fromkeys(classes))
        if not self.classes or (unknown := set(self.classes) - set(known)):
            missing = f"has no class {min(unknown)}" if self.classes else "no class was chosen"
            raise UsageError(f"{checkpoint}: {missing}; choose among {some_of(known)}")
        self._columns = [known.index(name) for name in self.classes]
        self._views = scaled_views if multi_scale else lambda ink, size: [single_view(ink, size)]
        self.program = BatchProgram(
            SketchNetwork.__call__, for_inference(self.network), devices, len(SCALES) * batch_size_for(devices)
        )

    def __call__(self, sketches: Iterable[ImageSource]) -> list[Prediction]:
        return list(self.stream(sketches))

    def stream(self, sketches: Iterable[ImageSource]) -> Iterator[Prediction]:
        """A prediction for each sketch, in order, reading only a few batches ahead."""
        return map(self._predict, self.read(several(sketches), self._views))

    def read(self, sketches: Iterable[ImageSource], views: Callable[[Ink, int], list[Strokes]]) -> Iterator[Reading]:
        """The logits of each of a sketch's `views`."""

        def read_batch(sources: list[ImageSource]) -> list[Reading]:
            prepared = [self._prepare(source, views) for source in sources]
            rows = [view for images in prepared if isinstance(images, list) for view in images]
            logits = (row[self._columns] for row in self.program.map(rows))
            return [
                item if isinstance(item, Reading) else Reading(np.stack([next(logits) for _ in item]))
                for item in prepared
            ]

        for batch in parallel_map(read_batch, chunked(sketches, self.program.batch_size), usable_cores()):
            yield from batch

    def _prepare(self, source: ImageSource, views: Callable[[Ink, int], list[Strokes]]) -> list[np.ndarray] | Reading:
        try:
            ink = read_ink(source)
        except ImageError as error:
            return Reading(None, "failed", str(error))
        if ink is None:
            return Reading(None, "blank")
        return [render(strokes, self.network.config) for strokes in views(ink, self.network.config.size)]

    def _predict(self, reading: Reading) -> Prediction:
        if reading.logits is None:
            return Prediction([], [], reading.status, reading.error)
        probabilities = scipy.special.softmax(reading.logits.mean(0))
        order = np.argsort(-probabilities, kind="stable")
        return Prediction([self.classes[index] for index in order], probabilities[order].tolist())
