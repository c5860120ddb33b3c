"""J and Boundary IoU of each refiner when it is given the true mask on the patch grid."""

import argparse
from pathlib import Path
from typing import Any

import cv2
import jax
import numpy as np

from benchmarks import cached
from cbnc_jax import PRESETS, crf_refine, load_outline_network
from cbnc_jax.evaluation.metrics import boundary_iou, iou
from cbnc_jax.io.images import read_photo
from cbnc_jax.io.masks import read_binary_mask
from cbnc_jax.io.pixels import resize
from cbnc_jax.report.tables import text_table
from cbnc_jax.runtime.runner import parallel_map


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", type=Path, nargs="+")
    parser.add_argument("--per-group", type=int, metavar="N", help="only this many photos of each group")
    given = parser.parse_args()
    network, side = load_outline_network(), PRESETS["default"].refine.size
    refiners: dict[str, Any] = {
        "bicubic": lambda _, soft: cv2.resize(soft, (side, side), interpolation=cv2.INTER_CUBIC),
        "CRF": jax.jit(crf_refine),
        "network": jax.jit(lambda image, soft: network(image, soft)),
    }

    def scores(example: cached.Labelled) -> list[tuple[float, float]]:
        truth, image = read_binary_mask(example.truth), resize(read_photo(example.image).pixels, (side, side))
        soft = resize(truth.astype(np.float32), (24, 24))
        masks = (cv2.resize(np.asarray(refine(image, soft)), truth.shape[::-1]) > 0.5 for refine in refiners.values())
        return [(iou(mask, truth), boundary_iou(mask, truth)) for mask in masks]

    rows = []
    for root in given.datasets:
        groups = cached.read_dataset(root, given.per_group).values()
        means = 100 * np.mean([np.mean([*parallel_map(scores, group)], 0) for group in groups], 0)
        rows.append([root.name, *(f"{j:.1f} / {boundary:.1f}" for j, boundary in means)])
    print(text_table(["set", *refiners], rows))


if __name__ == "__main__":
    main()
