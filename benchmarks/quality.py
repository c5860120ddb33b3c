"""J and Boundary IoU of finished output folders, and how well their `certainty` tells the poor masks."""

import argparse
import json
from pathlib import Path

import numpy as np
import scipy.stats

from cbnc_jax.evaluation.folders import pair_masks, score_folders
from cbnc_jax.evaluation.metrics import summarise
from cbnc_jax.report.tables import text_table


def auroc(high: list[float], low: list[float]) -> float:
    return float(scipy.stats.mannwhitneyu(high, low).statistic / len(high) / len(low))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="holds an output folder of `cbnc segment` for each set, by its name")
    parser.add_argument("datasets", type=Path, nargs="+")
    given = parser.parse_args()
    table, good, poor = {}, list[float](), list[float]()
    for dataset in given.datasets:
        out = given.out / dataset.name
        scores, pairs = score_folders(out, dataset, subset=True), pair_masks(out, dataset, subset=True)
        rows = map(json.loads, (out / "results.jsonl").read_text().splitlines())
        certainty = {out / row["mask"]: row["certainty"] for row in rows}
        for group, images in scores.items():
            for (mask, _), image in zip(pairs[group], images, strict=True):
                (poor if image.jaccard < 0.5 else good).append(certainty[mask])
        overall = summarise(scores)
        table[dataset.name] = overall.images, overall.J, overall.boundary_IoU
    _, mean_j, mean_boundary = np.mean([*table.values()], 0)
    table["mean"] = len(good + poor), mean_j, mean_boundary
    cells = [[name, str(count), f"{j:.1f}", f"{boundary:.1f}"] for name, (count, j, boundary) in table.items()]
    print(text_table(["set", "photos", "J", "Boundary IoU"], cells))
    print(f"AUROC of certainty, for the {len(poor)} masks of J below 0.5: {auroc(good, poor):.3f}")


if __name__ == "__main__":
    main()
