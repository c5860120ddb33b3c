"""Tests a trained classifier on sketches, and on the edges of validation photos."""

import collections
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cbnc_jax.errors import log
from cbnc_jax.evaluation.ranking import Accuracy, accuracy, calibration_error, most_confused
from cbnc_jax.io.collection import Collection
from cbnc_jax.io.images import read_small
from cbnc_jax.report.tables import printable, text_table
from cbnc_jax.runtime.runner import on_host, stream
from cbnc_jax.sketch.classifier import SketchClassifier
from cbnc_jax.sketch.rbte import fixed_rbte
from cbnc_jax.sketch.views import SCALES, render
from train.sketch.settings import SketchTraining

_SCALES, _SOFTMAXES = ("single", "multi"), ("full", "subset")


def score_sketches(classifier: SketchClassifier, sketches: Collection) -> dict[str, Any]:
    """A sketch that is blank or cannot be read counts as wrong."""
    labels = _labels(classifier, sketches)
    logits = {scale: np.full((len(labels), len(classifier.classes)), np.nan, np.float32) for scale in _SCALES}
    statuses: collections.Counter[str] = collections.Counter()
    paths = [sketches.root / path for path in sketches.paths]
    has_one_view = classifier.network.config.style == "pen"
    jobs = classifier.read(paths, [False] if has_one_view else [False, True], label="Testing")
    for row, job in enumerate(jobs):
        if job.error or job.value is None:
            statuses["failed" if job.error else "blank"] += 1
            log.warning("%s: %s", paths[row], job.error or "blank")
        else:
            logits["single"][row], logits["multi"][row] = job.value[0], job.value[-len(SCALES) :].mean(0)
    scores: dict[str, Any] = {"count": len(labels), "blank": statuses["blank"], "failed": statuses["failed"]}
    for scale in _SCALES:
        scores[scale] = {name: accuracy(logits[scale], labels, name == "subset")._asdict() for name in _SOFTMAXES}
    of_class = {classifier.classes[label]: labels == label for label in np.unique(labels)}
    scores["top1_by_class"] = {name: accuracy(logits["multi"][own], labels[own]).top1 for name, own in of_class.items()}
    scores["calibration_error"] = calibration_error(logits["multi"], labels)
    confused = most_confused(logits["multi"], labels, classifier.classes)
    return scores | {"confused": [pair._asdict() for pair in confused]}


def score_photos(
    classifier: SketchClassifier, photos: Collection, maps: Mapping[str, Path], config: SketchTraining
) -> dict[str, float]:
    return score_edges(classifier, [*map(maps.get, photos.paths)], _labels(classifier, photos), config)


def score_edges(
    classifier: SketchClassifier, maps: Sequence[Path | None], labels: np.ndarray, config: SketchTraining
) -> dict[str, float]:
    """A photo that has no map counts as wrong."""

    def view(file: Path) -> np.ndarray:
        return render(fixed_rbte(read_small(file, 2048), config.network.size, config.sample.rbte), config.network)

    logits = np.full((len(maps), len(classifier.classes)), np.nan, np.float32)
    usable = {row: file for row, file in enumerate(maps) if file}
    for row, found in zip(usable, stream(usable.values(), on_host(view), classifier.program.stage), strict=True):
        logits[row] = found
    return accuracy(logits, labels)._asdict()


def summary(scores: Mapping[str, Any]) -> str:
    sketches = scores.get("sketches")
    names = {"validation": "validation photos", "held_out_edges": "edges of held-out photos, not sketches"}
    results = {name: scores[key] for key, name in names.items() if key in scores}
    if sketches:
        results |= {f"sketches, {a}-scale, {b} softmax": sketches[a][b] for a in _SCALES for b in _SOFTMAXES}
    rows = [[name, *(f"{value:.1f}" for value in result.values())] for name, result in results.items()]
    lines = [text_table(["%", *Accuracy._fields], rows)] if rows else []
    if sketches and sketches["confused"]:
        pairs = (f"{pair['truth']} as {pair['taken_for']} ({pair['times']})" for pair in sketches["confused"][:5])
        lines.append(printable(f"Most confused: {', '.join(pairs)}"))
    return "\n".join(lines)


def _labels(classifier: SketchClassifier, images: Collection) -> np.ndarray:
    return np.repeat([classifier.classes.index(name) for name in images.groups], [*map(len, images.groups.values())])
