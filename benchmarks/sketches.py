"""A classifier on sketches that it was not tuned on: accuracy, calibration, and what it calls unknown."""

import argparse
from collections.abc import Iterable
from pathlib import Path

import cv2
import numpy as np

from cbnc_jax import SketchClassifier
from cbnc_jax.evaluation.ranking import accuracy, calibration_error
from cbnc_jax.io.collection import list_images
from cbnc_jax.io.images import ImageSource
from cbnc_jax.report.tables import text_table
from cbnc_jax.runtime.tuning import keep_freed_memory
from cbnc_jax.sketch.geometry import bounding_box, centred
from cbnc_jax.sketch.ink import read_ink

TUNED_ON, DOODLES_ONE_IN = 25, 4


def doodle(file: Path) -> np.ndarray:
    """White on black at 28 pixels, with strokes two pixels wide."""
    ink = read_ink(file)
    assert ink is not None
    drawing = ink[bounding_box(ink > 25)]
    pen = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (max(drawing.shape) // 14 | 1,) * 2)
    return centred(cv2.dilate(np.pad(drawing, len(pen)), pen), 28)


def scores(classifier: SketchClassifier, sketches: Iterable[ImageSource], names: list[str]) -> list[str]:
    """Without its own class, a sketch is of none, and should be called unknown."""
    blank, labels = np.full(len(classifier.classes), np.nan), np.array([*map(classifier.classes.index, names)])
    logits = np.array([blank if job.value is None else job.value.mean(0) for job in classifier.read(sketches, [True])])
    others = np.where(np.arange(len(blank)) == labels[:, None], -np.inf, logits)
    percentages = *accuracy(logits, labels)[:2], *(100 * np.mean(each.max(1) < 0) for each in (logits, others))
    return [str(len(labels)), *(f"{value:.1f}" for value in percentages), f"{calibration_error(logits, labels):.3f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sketchy", type=Path, help="its sketches, by class")
    parser.add_argument("others", type=Path, nargs="*", help="further sketches of those classes")
    parser.add_argument("--checkpoint", help="by default, the shipped classifier")
    given = parser.parse_args()
    keep_freed_memory()
    classifier = SketchClassifier(given.checkpoint)
    sets = {str(root): [root / path for path in list_images(root)] for root in (given.sketchy, *given.others)}
    untuned = [file for file in sets[str(given.sketchy)] if file.parent.name not in classifier.classes[:TUNED_ON]]
    sets |= {str(given.sketchy): untuned, "doodles": untuned[::DOODLES_ONE_IN]}
    rows = [
        [
            name,
            *scores(
                classifier, map(doodle, files) if name == "doodles" else files, [file.parent.name for file in files]
            ),
        ]
        for name, files in sets.items()
    ]
    print(text_table(["", "sketches", "top-1", "top-5", "unknown", "without its class", "calibration error"], rows))


if __name__ == "__main__":
    main()
