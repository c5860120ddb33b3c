"""`cbnc discover` and `cbnc retrieve` on objects that are planted in a collection, which they are told nothing of."""

import argparse
import itertools
import json
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.planted import Planted, plant
from benchmarks.processes import apart, measure
from cbnc_jax.evaluation.metrics import box_iou, iou
from cbnc_jax.evaluation.ranking import average_precision
from cbnc_jax.io.masks import read_binary_mask
from cbnc_jax.io.pixels import box_of

_SETS = {"tuning": (slice(10), 0), "test": (slice(10, None), 1)}  # The objects' classes, and the seed.


def lines(file: Path) -> list[Any]:
    return [json.loads(line) for line in file.read_text().splitlines()]


def discovery(folder: Path, planted: list[Planted], options: Sequence[str]) -> str:
    """A pair is found if any cluster holds both. A mask is scored if its cluster holds another copy of its object."""
    command = "-m", "cbnc_jax", "discover", folder / "photos", "--out", folder / "out", *options
    cost, again = measure(*command), measure(*command)
    clusters = [
        {image["path"]: image["mask"] for image in row["images"]} for row in lines(folder / "out/clusters.jsonl")
    ]
    true, found = (
        {pair for group in groups for pair in itertools.combinations(sorted(group), 2)}
        for groups in ([each.masks for each in planted], clusters)
    )
    overlaps = [
        iou(read_binary_mask(folder / "out" / cluster[path]), each.masks[path])
        for cluster, each in itertools.product(clusters, planted)
        if len(both := cluster.keys() & each.masks.keys()) > 1
        for path in both
    ]
    right = len(true & found)
    return (
        f"discover: F1 {2 * right / (len(true) + len(found)):.2f}, from {right} of {len(true)} pairs and "
        f"{len(found) - right} wrong ones; mask IoU {np.mean(overlaps or [0]):.2f}; "
        f"{cost.seconds:.0f} s, {cost.gigabytes:.2f} GB, and {again.seconds:.1f} s again"
    )


def retrieval(folder: Path, planted: list[Planted], by: str, options: Sequence[str]) -> str:
    """The query is an object's `crop`, or the `box` of its first copy. A copy without a box counts as a wrong box."""
    wanted = [{path: box_of(mask) or [] for path, mask in each.masks.items()} for each in planted]
    queries = {each.crop: boxes for each, boxes in zip(planted, wanted, strict=True)}
    if by == "box":
        split = [[*boxes.items()] for boxes in wanted]
        (folder / "boxes.json").write_text(
            json.dumps({"all": [{"query": first, "gt": rest} for first, *rest in split]})
        )
        queries, options = (
            {first[0]: dict(rest) for first, *rest in split},
            ["--truth", str(folder / "boxes.json"), *options],
        )
    source, out = folder / ("photos" if by == "box" else "crops"), folder / f"{by}.jsonl"
    cost = measure(
        "-m",
        "cbnc_jax",
        "retrieve",
        source,
        folder / "photos",
        "--out",
        out,
        "--cache",
        folder / "out/features",
        *options,
    )
    precisions, hits = [], []
    for row in lines(out):
        true, boxes = queries[row["query"]], {hit["path"]: hit.get("box") for hit in row["matches"]}
        precisions.append(average_precision([path in true for path in boxes], len(true)))
        hits += [bool(boxes.get(path)) and box_iou(boxes[path], box) >= 0.5 for path, box in true.items()]
    return f"retrieve by {by}: mAP {np.mean(precisions):.1f}; boxes {100 * np.mean(hits):.1f}%; {cost.seconds:.0f} s"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to the commands.")
    parser.add_argument("dataset", type=Path, help="PASCAL's co-segmentation set")
    parser.add_argument("--set", choices=list(_SETS), default="test")
    parser.add_argument("--parts", nargs="+", choices=(parts := ["discover", "crop", "box"]), default=parts)
    given, options = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as name:
        planted = apart(plant, given.dataset, *_SETS[given.set], folder := Path(name))
        for part in given.parts:
            said = (
                discovery(folder, planted, options) if part == "discover" else retrieval(folder, planted, part, options)
            )
            print(said, flush=True)


if __name__ == "__main__":
    main()
