"""J, Boundary IoU and PQ of `default` and of `sam`, which draws the same results anew."""

import argparse
from pathlib import Path

import numpy as np

from benchmarks.cached import Labelled, read_dataset
from benchmarks.examples import chosen, prompts
from cbnc_jax import Cosegmenter, Result, load_config
from cbnc_jax.coseg.pipeline import WORKING_PIXELS
from cbnc_jax.evaluation.metrics import boundary_iou, iou, matched_instances, panoptic_quality
from cbnc_jax.io.images import read_photo
from cbnc_jax.io.masks import read_binary_mask, read_instances
from cbnc_jax.report.tables import text_table


def scores(root: Path, groups: list[list[tuple[Labelled, Result]]]) -> list[str]:
    means = [
        np.mean([[measure(r.mask, read_binary_mask(p.truth)) for measure in (iou, boundary_iou)] for p, r in group], 0)
        for group in groups
    ]
    matched = [
        matched_instances(result.instances, read_instances(file))
        for group in groups
        for photo, result in group
        if (file := root / "instances" / photo.truth.parent.name / photo.truth.name).exists()
    ]
    return [*(f"{100 * mean:.1f}" for mean in np.mean(means, 0)), f"{panoptic_quality(matched):.1f}" if matched else ""]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", type=Path, nargs="+")
    parser.add_argument("--fitted", type=int, metavar="N", help="a group is only this many of its photos")
    parser.add_argument("--scored", type=int, metavar="N", help="score only this many of those, evenly spaced")
    parser.add_argument("--box", action="store_true", help="give each group one box, and score its other photos")
    parser.add_argument("--sam-size", type=int, nargs="*", default=[load_config("sam").sam_size])
    given, default = parser.parse_args(), Cosegmenter()
    drawers = {size: Cosegmenter(load_config("sam", {"sam_size": size})).pipeline.drawer for size in given.sam_size}
    for root in given.datasets:
        groups = []
        for photos in read_dataset(root, given.fitted).values():
            shown = chosen(photos)[:1] if given.box else []
            examples = {photos.index(p): tuple(prompts(read_binary_mask(p.truth))["box"]) for p in shown}
            images, others = [photo.image for photo in photos], [photo for photo in photos if photo not in shown]
            count = min(given.scored or len(others), len(others))
            others = [others[n * len(others) // count] for n in range(count)]
            results = default.stream([photo.image for photo in others], default.fit(images, examples=examples))
            groups.append([*zip(others, results, strict=True)])
        rows = [["default", *scores(root, groups)]]
        for size, drawer in drawers.items():
            assert drawer
            drawn = [[(p, drawer.draw(read_photo(p.image, WORKING_PIXELS).pixels, r)) for p, r in g] for g in groups]
            rows.append([f"sam at {size} px", *scores(root, drawn)])
        print(text_table([f"{root.name}, {sum(map(len, groups))} photos", "J", "Boundary IoU", "PQ"], rows), flush=True)


if __name__ == "__main__":
    main()
