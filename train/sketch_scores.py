"""Tests a trained classifier on sketches, and on the edges of validation photos."""

import collections
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from cbnc_jax.batch.cluster import Cluster
from cbnc_jax.batch.collection import Collection
from cbnc_jax.batch.progress import progress_bar
from cbnc_jax.evaluation.accuracy import Accuracy, accuracy, most_confused
from cbnc_jax.features.streams import chunked
from cbnc_jax.io.images import read_small
from cbnc_jax.report.tables import printable, text_table
from cbnc_jax.sketch.classifier import SketchClassifier
from cbnc_jax.sketch.rbte import fixed_rbte
from cbnc_jax.sketch.views import render, scaled_views, single_view
from train.sketch_data import edge_maps
from train.sketch_settings import SketchTraining

log = logging.getLogger("cbnc_jax.train")

_SCALES, _SOFTMAXES = ("single", "multi"), ("full", "subset")


def score_sketches(classifier: SketchClassifier, sketches: Collection) -> dict[str, Any]:
    """A sketch that is blank or cannot be read counts as wrong."""
    labels = _labels(classifier, sketches)
    logits = {scale: np.full((len(labels), len(classifier.classes)), np.nan, np.float32) for scale in _SCALES}
    statuses: collections.Counter[str] = collections.Counter()
    paths = [sketches.root / path for path in sketches.paths]
    with progress_bar("Testing", len(paths)) as advance:
        readings = classifier.read(paths, lambda ink, size: [single_view(ink, size), *scaled_views(ink, size)])
        for row, reading in enumerate(readings):
            statuses[reading.status] += 1
            if reading.logits is None:
                log.warning("%s: %s", paths[row], reading.error or reading.status)
            else:
                logits["single"][row], logits["multi"][row] = reading.logits[0], reading.logits[1:].mean(0)
            advance()
    scores: dict[str, Any] = {"count": len(labels), "blank": statuses["blank"], "failed": statuses["failed"]}
    for scale in _SCALES:
        scores[scale] = {name: accuracy(logits[scale], labels, name == "subset")._asdict() for name in _SOFTMAXES}
    of_class = {classifier.classes[label]: labels == label for label in np.unique(labels)}
    scores["top1_by_class"] = {name: accuracy(logits["multi"][own], labels[own]).top1 for name, own in of_class.items()}
    return scores | {
        "confused": [pair._asdict() for pair in most_confused(logits["multi"], labels, classifier.classes)]
    }


def score_photos(
    classifier: SketchClassifier, photos: Collection, config: SketchTraining, base: Path, run: Path
) -> dict[str, float]:
    out = run / "validation"
    maps = {row["path"]: row["edges"] for row in edge_maps(config, photos, base, out, None, Cluster())}
    logits = np.full((len(photos), len(classifier.classes)), np.nan, np.float32)
    usable = [(row, out / maps[path]) for row, path in enumerate(photos.paths) if maps[path]]
    for chunk in chunked(usable, classifier.program.batch_size):
        strokes = [fixed_rbte(read_small(file, 2048), config.network.size, config.sample.rbte) for _, file in chunk]
        logits[[row for row, _ in chunk]] = classifier.program([render(each, config.network) for each in strokes])
    return accuracy(logits, _labels(classifier, photos))._asdict()


def summary(scores: Mapping[str, Any]) -> str:
    sketches = scores.get("sketches")
    results = {"validation photos": scores["validation"]} if "validation" in scores else {}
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
