"""Scores binary or grey masks by class and overall: J, P, MAE, maximum F and S-measure."""

import json
from pathlib import Path

from cbnc_jax.cli.options import Parser


def run(arguments: list[str]) -> int:
    parser = Parser(prog="cbnc evaluate", description=__doc__)
    parser.add_argument("masks", metavar="MASKS", help="An output folder, or any folder of <class>/<stem>.png.")
    parser.add_argument("truth", metavar="TRUTH", help="The true masks, or the dataset folder that holds them.")
    parser.add_argument("--json", action="store_true", help="Print JSON instead of a table.")
    given = parser.parse_args(arguments)

    from cbnc_jax.evaluation.folders import score_folders
    from cbnc_jax.evaluation.metrics import summarise
    from cbnc_jax.report.tables import text_table

    images = score_folders(Path(given.masks), Path(given.truth))
    classes = {name: summarise({name: scores}) for name, scores in images.items()}
    overall = summarise(images)
    if given.json:
        print(json.dumps({"overall": overall._asdict(), "classes": {n: s._asdict() for n, s in classes.items()}}))
    else:
        rows = [[name, *scores.cells()] for name, scores in [*classes.items(), ("overall", overall)]]
        print(text_table(["class", *overall._fields], rows))
    return 0
