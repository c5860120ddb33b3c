"""J on a group's other photos, given a click, a box or masks. Each is a run of `cbnc segment`."""

import argparse
import json
import shutil
from pathlib import Path

import cv2
import numpy as np

from benchmarks.cached import Labelled, read_dataset
from benchmarks.processes import measure
from cbnc_jax import load_config
from cbnc_jax.batch.segment import SegmentOptions, segment_folder
from cbnc_jax.coseg.pipeline import Pipeline
from cbnc_jax.evaluation.metrics import iou
from cbnc_jax.io.masks import read_binary_mask
from cbnc_jax.io.pixels import Mask
from cbnc_jax.report.tables import text_table
from cbnc_jax.runtime.folder_run import Destination
from cbnc_jax.runtime.tuning import keep_freed_memory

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
    parser.add_argument("--precision", choices=["bfloat16", "float32"], default="bfloat16")
    parser.add_argument("--timed", action="store_true", help="a process a run; else a set's features stay in memory")
    given = parser.parse_args()
    keep_freed_memory()
    given.out.mkdir(parents=True)
    pipeline = Pipeline(load_config("default", {"precision": given.precision}))

    def segment(root: Path, out: Path, examples: Path | None) -> list[str]:
        """Returns its seconds, if they count."""
        if not given.timed:
            segment_folder(root, Destination(out), pipeline, SegmentOptions(examples=examples))
            return []
        options = ["--out", out, "--precision", given.precision, "--examples", examples or "null"]
        return [f"{measure('-m', 'cbnc_jax', 'segment', root, *options).seconds:.1f}"]

    for dataset in given.datasets:
        groups, root, rows, pipeline.memory = read_dataset(dataset), dataset / "image", [], {}
        examples = {name: chosen(group) for name, group in groups.items()}
        for kind in given.kinds:
            out = given.out / f"{dataset.name}-{kind}"
            shown = [photo for own in examples.values() for photo in own[: KINDS[kind]]]
            told = write_examples(kind, shown, root, given.out / f"{out.name}-examples") if shown else None
            seconds = segment(root, out, told)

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
            rows.append([kind, " / ".join(f"{score:.1f}" for score in scores), *seconds])
        print(text_table([dataset.name, "J", *["seconds"] * given.timed], rows), flush=True)


if __name__ == "__main__":
    main()
