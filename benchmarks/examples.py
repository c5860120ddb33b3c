"""J on a group's other photos, given a click, a box or masks. Each is a timed run of `cbnc segment`."""

import argparse
import json
import shutil
from pathlib import Path

import cv2
import numpy as np

from benchmarks.cached import Labelled, read_dataset
from benchmarks.processes import measure
from cbnc_jax.evaluation.metrics import iou
from cbnc_jax.io.masks import read_binary_mask
from cbnc_jax.io.pixels import Mask
from cbnc_jax.report.tables import text_table

KINDS = {"none": 0, "click": 1, "box": 1, "mask": 1, "masks": 3}


def chosen(group: list[Labelled]) -> list[Labelled]:
    """The photos at the 75th, 50th and 90th percentiles of true area."""
    ranked = sorted(group, key=lambda photo: read_binary_mask(photo.truth).sum())
    return [ranked[round(share * (len(ranked) - 1))] for share in (0.75, 0.5, 0.9)]


def prompts(truth: Mask) -> dict[str, list[int]]:
    """The box round the largest part, and that part's innermost point."""
    _, parts, stats, _ = cv2.connectedComponentsWithStats(truth.view(np.uint8))
    largest = 1 + stats[1:, cv2.CC_STAT_AREA].argmax()
    left, top, width, height = stats[largest, :4].tolist()
    depth = cv2.distanceTransform(np.pad(parts == largest, 1).view(np.uint8), cv2.DIST_L2, 5)[1:-1, 1:-1]
    return {"box": [left, top, left + width, top + height], "point": list(cv2.minMaxLoc(depth)[3])}


def write_examples(kind: str, photos: list[Labelled], root: Path, path: Path) -> Path:
    if kind in ("click", "box"):
        field, file = "point" if kind == "click" else kind, path.with_suffix(".jsonl")
        lines = (
            {"path": str(p.image.relative_to(root)), field: prompts(read_binary_mask(p.truth))[field]} for p in photos
        )
        file.write_text("".join(json.dumps(line) + "\n" for line in lines))
        return file
    for photo in photos:
        (copy := (path / photo.image.relative_to(root)).with_suffix(".png")).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(photo.truth, copy)
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="a new folder")
    parser.add_argument("datasets", type=Path, nargs="+")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=[*KINDS])
    given, options = parser.parse_known_args()
    given.out.mkdir(parents=True)
    for dataset in given.datasets:
        groups, root, rows = read_dataset(dataset), dataset / "image", []
        examples = {name: chosen(group) for name, group in groups.items()}
        for kind in given.kinds:
            out, shown = (
                given.out / f"{dataset.name}-{kind}",
                [p for own in examples.values() for p in own[: KINDS[kind]]],
            )
            told = (
                ["--examples", write_examples(kind, shown, root, given.out / f"{out.name}-examples")] if shown else []
            )
            seconds = measure("-m", "cbnc_jax", "segment", root, "--out", out, *told, *options).seconds

            def jaccard(photo: Labelled, masks: Path = out / "masks", root: Path = root) -> float:
                mask = (masks / photo.image.relative_to(root)).with_suffix(".png")
                return 100 * iou(read_binary_mask(mask), read_binary_mask(photo.truth))

            # Without examples, there is a score for each set of photos that the other runs are scored on.
            scores = [
                np.mean(
                    [np.mean([jaccard(p) for p in groups[n] if p not in own[:count]]) for n, own in examples.items()]
                )
                for count in ([KINDS[kind]] if shown else [1, 3])
            ]
            rows.append([kind, " / ".join(f"{score:.1f}" for score in scores), f"{seconds:.1f}"])
        print(text_table([dataset.name, "J", "seconds"], rows), flush=True)


if __name__ == "__main__":
    main()
