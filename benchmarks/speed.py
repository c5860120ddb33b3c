"""Files to files: each preset beside the PyTorch baseline, whole process, scoring the masks of the timed run."""

import argparse
import tempfile
from collections.abc import Sequence
from pathlib import Path

from benchmarks.processes import Cost, link_all, measure, segment
from cbnc_jax.evaluation.folders import IMAGE_FOLDERS, TRUTH_FOLDERS, score_folders
from cbnc_jax.evaluation.metrics import summarise
from cbnc_jax.io.collection import subfolder
from cbnc_jax.report.tables import text_table

PRESETS = ("paper-s16", "fast", "default", "best")


def compare(
    dataset: Path, baseline: Path, presets: Sequence[str], classes: Sequence[str] = (), precision: str = "auto"
) -> str:
    options = "--precision", precision
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        images, truth = (
            link_all(scratch / kind, [(c.name, c) for c in root.glob("*/") if not classes or c.name in classes])
            for kind, root in {
                "images": subfolder(dataset, IMAGE_FOLDERS),
                "gt": subfolder(dataset, TRUTH_FOLDERS),
            }.items()
        )
        photos = sorted(photo for folder in images.iterdir() for photo in folder.iterdir())
        ten = link_all(scratch / "ten", [(f"a/{n}{photo.suffix}", photo) for n, photo in enumerate(photos[:10])])

        # Each first run fetches the weights and fills the compilation cache, and is not reported.
        measure(baseline, ten, scratch / "first")
        costs: dict[str, tuple[Cost, Cost]] = {}
        costs["baseline"] = measure(baseline, ten, scratch / "second"), measure(baseline, images, scratch / "baseline")
        for preset in presets:
            segment(ten, preset, None, *options)
            costs[preset] = segment(ten, preset, None, *options), segment(images, preset, scratch / preset, *options)

        rows = []
        for method, (small, full) in costs.items():
            speed = f"{len(photos) / full.seconds:.2f}", f"{costs['baseline'][1].seconds / full.seconds:.1f}x"
            jaccard = summarise(score_folders(scratch / method, truth)).J
            rows.append([method, *speed, f"{jaccard:.1f}", f"{full.gigabytes:.2f}", f"{small.seconds:.1f}"])
    return text_table([f"{len(photos)} photos", "photos/s", "ratio", "J", "peak GB", "10 photos, s"], rows)


def add_options(parser: argparse.ArgumentParser, presets: Sequence[str] = PRESETS) -> None:
    parser.add_argument("dataset", type=Path, help="holds a folder of photos and one of true masks, each by class")
    parser.add_argument("baseline", type=Path, help="the baseline's script, which takes IMAGES and OUT")
    parser.add_argument("--presets", nargs="+", default=presets)
    parser.add_argument("--classes", nargs="+", default=(), help="only these")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    add_options(parser)
    parser.add_argument("--precision", default="auto")
    print(compare(**vars(parser.parse_args())))
