"""J with each part of the method taken away, and with its settings chosen while each set in turn is left out."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import cached
from cbnc_jax.report.tables import text_table

PARTS: dict[str, dict[str, Any]] = {
    "the vote for the candidates": {"relevance.method": "recurring"},
    "no trimming": {"cut.trim": False},
    "the CRF for the network": {"refine.method": "crf", "refine.size": 192},
    "no refinement": {"refine.method": "none"},
}
SETTINGS = {
    "cut.threshold": (0.69, 0.77),
    "relevance.recurrence_weight": (3, 12),
    "relevance.prototype_weight": (0.25, 1),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", type=Path, nargs="+")
    parser.add_argument("--preset", choices=["fast", "default"], default="default")
    cached.add_options(parser)
    given = parser.parse_args()
    sets = [cached.whole_groups(cached.read_dataset(root, given.per_group)) for root in given.datasets]

    def scores(change: dict[str, Any]) -> list[float]:
        overrides = change | {"precision": given.precision}
        return [cached.mean_jaccard(cached.run(trials, given.cache, given.preset, overrides)) for trials in sets]

    table = {"the whole method": scores({})}
    table |= {f"{name} {value}": scores({name: value}) for name, values in SETTINGS.items() for value in values}
    if len(sets) > 1:
        tried = np.array([*table.values()])
        chosen = (tried.sum(1, keepdims=True) - tried).argmax(0)
        table["the best of those on the other sets"] = tried[chosen, range(len(sets))].tolist()
    table |= {name: scores(change) for name, change in PARTS.items()}
    rows = [[name, *(f"{j:.1f}" for j in (*row, np.mean(row)))] for name, row in table.items()]
    print(text_table(["change", *(root.name for root in given.datasets), "mean"], rows))


if __name__ == "__main__":
    main()
