"""J of the default method with each of its parts taken away."""

import argparse
from pathlib import Path
from typing import Any

from benchmarks import cached
from cbnc_jax.report.tables import text_table

CHANGES: dict[str, dict[str, Any]] = {
    "the whole method": {},
    "no prototype": {"relevance.prototype_weight": 0},
    "no cut": {"cut.method": "none"},
    "no colour in the graph": {"cut.colour_sharpness": 0},
    "no keys in the graph": {"graph_features.facet": "tokens"},
    "GrabCut for the CRF": {"refine.method": "grabcut", "refine.size": 256},
    "no refinement": {"refine.method": "none"},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", type=Path, nargs="+")
    parser.add_argument("--preset", choices=["fast", "default"], default="default")
    cached.add_cache_option(parser)
    given = parser.parse_args()
    sets = [cached.whole_groups(cached.read_dataset(root)) for root in given.datasets]
    rows = [
        [name, *(f"{cached.mean_jaccard(cached.run(s, given.cache, given.preset, change)):.1f}" for s in sets)]
        for name, change in CHANGES.items()
    ]
    print(text_table(["change", *(root.name for root in given.datasets)], rows))


if __name__ == "__main__":
    main()
