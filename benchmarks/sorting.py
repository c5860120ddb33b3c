"""`--groups auto` on whole sets, the notice of mixed groups, and how the time of sorting grows."""

import argparse
import itertools
import json
import time
from pathlib import Path

import numpy as np
from sklearn.metrics import normalized_mutual_info_score

from benchmarks.cached import Labelled, read_dataset
from benchmarks.processes import measure
from cbnc_jax import Cosegmenter
from cbnc_jax.coseg import kinds
from cbnc_jax.evaluation.folders import score_folders
from cbnc_jax.evaluation.metrics import summarise
from cbnc_jax.io.collection import UNGROUPED
from cbnc_jax.report.tables import text_table


def heaps(given: argparse.Namespace) -> None:
    """`--groups auto` disregards folders, so a set's own photos are the heap. Those that fit none are one group."""
    for root in given.datasets:
        table = []
        for how in given.groups:
            out = given.out / f"{root.name}-{how}"
            cost = measure("-m", "cbnc_jax", "segment", root / "image", "--out", out, "--groups", how)
            rows = [json.loads(line) for line in (out / "results.jsonl").read_text().splitlines()]
            true, found = zip(*((Path(row["path"]).parent.name, row["group"]) for row in rows), strict=True)
            scores = f"{normalized_mutual_info_score(true, found):.3f}", f"{summarise(score_folders(out, root)).J:.1f}"
            counts = len({*found} - {UNGROUPED}), found.count(UNGROUPED)
            table.append([how, *map(str, counts), *scores, f"{cost.seconds:.0f}"])
        print(text_table([root.name, "groups", UNGROUPED, "NMI", "J", "seconds"], table), flush=True)


def gists(cosegmenter: Cosegmenter, photos: list[Labelled]) -> list[np.ndarray]:
    described = cosegmenter.describe(photo.image for photo in photos)
    return [np.asarray(attention.gist) for features in described if (attention := features.for_class.attention)]


def notice(given: argparse.Namespace) -> None:
    """Every true group, and every two and three groups of a set put together."""
    cosegmenter, table = Cosegmenter(), []
    for root in given.datasets:
        groups = [gists(cosegmenter, photos) for photos in read_dataset(root, given.per_group).values()]
        said = [[kinds.is_mixed([*itertools.chain(*g)]) for g in itertools.combinations(groups, n)] for n in (1, 2, 3)]
        table.append([root.name, *(f"{sum(own)} of {len(own)}" for own in said)])
    print(text_table(["called mixed", "one group", "two", "three"], table))


def growth(given: argparse.Namespace) -> None:
    """Made-up gists: the backbone and the masks cost the same for every photo, and only this step might not."""
    random, table = np.random.default_rng(0), []
    for count in given.photos:
        truth = random.integers(given.kinds, size=count)
        gists = random.normal(size=(given.kinds, 768))[truth] + random.normal(size=(count, 768))
        gists = (gists / np.linalg.norm(gists, axis=1, keepdims=True)).astype(np.float32)
        start = time.perf_counter()
        found, seconds = kinds.find_kinds(gists), time.perf_counter() - start
        table.append([str(count), f"{seconds:.1f}", f"{normalized_mutual_info_score(truth, found):.3f}"])
    print(text_table(["photos", "seconds", "NMI"], table))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    parts = {run: commands.add_parser(run.__name__, description=run.__doc__) for run in (heaps, notice, growth)}
    parts[heaps].add_argument("out", type=Path, help="a new folder")
    parts[heaps].add_argument("--groups", nargs="+", default=["folders", "auto"])
    parts[notice].add_argument("--per-group", type=int, metavar="N")
    parts[growth].add_argument("--photos", type=int, nargs="+", default=[1000, 2500, 5000, 10_000, 20_000])
    parts[growth].add_argument("--kinds", type=int, default=100)
    for run, part in parts.items():
        part.set_defaults(run=run)
        if run is not growth:
            part.add_argument("datasets", type=Path, nargs="+")
    given = parser.parse_args()
    given.run(given)


if __name__ == "__main__":
    main()
