"""Sketch classification from Python."""

import dataclasses
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Literal

import numpy as np
import scipy.special

from cbnc_jax.errors import UsageError, some_of
from cbnc_jax.io.images import ImageSource, several
from cbnc_jax.models.conv import for_inference
from cbnc_jax.runtime.programs import Devices, Program, local_devices
from cbnc_jax.runtime.runner import Job, Ready, on_host, run
from cbnc_jax.sketch.ink import Ink, read_ink
from cbnc_jax.sketch.network import SketchNetwork, load_classifier
from cbnc_jax.sketch.rbte import Strokes
from cbnc_jax.sketch.views import SCALES, render, scaled_views, single_view


@dataclasses.dataclass(frozen=True)
class Prediction:
    """Every class, best first. Both lists are empty unless the status is `ok`."""

    labels: list[str]
    probabilities: list[float]
    status: Literal["ok", "blank", "failed"] = "ok"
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
        views_at_once = Devices(devices.all, len(SCALES) * devices.batch_size // len(devices.all))
        self.program = Program(SketchNetwork.__call__, for_inference(self.network), views_at_once)

    def __call__(self, sketches: Iterable[ImageSource]) -> list[Prediction]:
        return list(self.stream(sketches))

    def stream(self, sketches: Iterable[ImageSource]) -> Iterator[Prediction]:
        """A prediction for each sketch, in order, reading only a few batches ahead."""
        return map(self._predict, self.read(several(sketches), self._views))

    def read(
        self, sketches: Iterable[ImageSource], views: Callable[[Ink, int], list[Strokes]], label: str = ""
    ) -> Iterator[Job]:
        """Each job's value is the logits of the sketch's `views`, [views, classes], or `None` if it is blank."""
        config, size = self.network.config, self.program.devices.batch_size

        def prepare(source: ImageSource) -> list[np.ndarray] | Ready:
            ink = read_ink(source)
            return Ready(None) if ink is None else [render(strokes, config) for strokes in views(ink, config.size)]

        def classify(batch: list[list[np.ndarray]]) -> list[np.ndarray]:
            rows = [view for images in batch for view in images]
            logits = [row for start in range(0, len(rows), size) for row in self.program(rows[start : start + size])]
            return np.split(np.stack(logits)[:, self._columns], len(batch))

        jobs = [*map(Job, sketches)] if label else map(Job, sketches)  # A bar needs the count.
        return run(jobs, on_host(prepare), self.program.devices.stage(classify), label=label)

    def _predict(self, job: Job) -> Prediction:
        if job.error or job.value is None:
            return Prediction([], [], "failed", str(job.error)) if job.error else Prediction([], [], "blank")
        probabilities = scipy.special.softmax(job.value.mean(0))
        order = np.argsort(-probabilities, kind="stable")
        return Prediction([self.classes[index] for index in order], probabilities[order].tolist())
