"""A folder of sketches to a line for each."""

import json

from cbnc_jax.errors import log
from cbnc_jax.io.collection import Collection
from cbnc_jax.report.tables import printable
from cbnc_jax.sketch.classifier import SketchClassifier


def classify_folder(sketches: Collection, classifier: SketchClassifier, top: int, as_json: bool) -> int:
    """Prints the `top` classes of each, and returns how many could not be read."""
    failed = 0
    for path, seen in zip(sketches.paths, classifier.stream(sketches.root / p for p in sketches.paths), strict=True):
        labels, probabilities = seen.labels[:top], seen.probabilities[:top]
        if seen.error:
            failed += 1
            log.warning("%s: %s", path, seen.error)
        if as_json:
            row = {
                "path": path,
                "labels": labels,
                "probabilities": probabilities,
                "status": seen.status,
                "unknown": seen.unknown,
            }
            print(json.dumps(row | ({"error": seen.error} if seen.error else {})))
        else:
            ranking = ", ".join(f"{label} {share:.0%}" for label, share in zip(labels, probabilities, strict=True))
            print(printable(f"{path}: {'unknown; nearest are ' * seen.unknown}{ranking or seen.status}"))
    return failed
