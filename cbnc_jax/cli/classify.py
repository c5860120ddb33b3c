"""Names what each sketch shows, with a classifier from `python -m train.sketch`."""

import json
import logging
from pathlib import Path

from cbnc_jax.cli.options import Parser, add_device_option
from cbnc_jax.errors import UsageError
from cbnc_jax.report.tables import printable

log = logging.getLogger(__name__)


def run(arguments: list[str]) -> int:
    parser = Parser(prog="cbnc classify", description=__doc__)
    parser.add_argument("sketches", metavar="SKETCHES", help="A sketch, or a folder of sketches or of such folders.")
    parser.add_argument("--checkpoint", required=True, metavar="RUN", help="A training run, or its classifier file.")
    parser.add_argument("--json", action="store_true", help="Print a line of JSON for each sketch.")
    parser.add_argument("--top", type=int, default=5, metavar="N", help="How many classes to print.")
    parser.add_argument("--classes", nargs="+", metavar="NAME", help="Rank only these classes.")
    parser.add_argument("--single-scale", action="store_true", help="Look once at the whole page: faster, and worse.")
    add_device_option(parser)
    given = parser.parse_args(arguments)
    if given.top < 1:
        raise UsageError(f"--top {given.top}: must be 1 or more")

    from cbnc_jax import SketchClassifier
    from cbnc_jax.batch.collection import collect

    sketches = collect(Path(given.sketches))
    classifier = SketchClassifier(
        given.checkpoint, classes=given.classes, multi_scale=not given.single_scale, device=given.device
    )
    failed = False
    for path, seen in zip(sketches.paths, classifier.stream(sketches.root / p for p in sketches.paths), strict=True):
        labels, probabilities = seen.labels[: given.top], seen.probabilities[: given.top]
        if seen.error:
            failed = True
            log.warning("%s: %s", path, seen.error)
        if given.json:
            row = {"path": path, "labels": labels, "probabilities": probabilities, "status": seen.status}
            print(json.dumps(row | ({"error": seen.error} if seen.error else {})))
        else:
            ranking = ", ".join(f"{label} {share:.0%}" for label, share in zip(labels, probabilities, strict=True))
            print(printable(f"{path}: {ranking or seen.status}"))
    return int(failed)
