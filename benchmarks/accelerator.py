"""One short run on a GPU or a TPU: files to files beside the baseline, each stage's rate, agreement with the CPU."""

import argparse
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import speed
from cbnc_jax.evaluation.layouts import IMAGE_FOLDERS
from cbnc_jax.evaluation.overlap import iou
from cbnc_jax.features.streams import chunked, parallel_map, usable_cores
from cbnc_jax.io.folders import list_images, subfolder
from cbnc_jax.io.images import read_photo
from cbnc_jax.io.pixels import encode
from cbnc_jax.report.tables import text_table

STAGES = ("read", "networks", "fit", "cut, CRF", "finish", "encode")


def stage_rates(preset: str, paths: Sequence[Path]) -> list[str]:
    """Each stage alone, transfers included; then the masks of eight photos against the CPU's."""
    from cbnc_jax import Cosegmenter

    cosegmenter, rates = Cosegmenter(preset), []
    cosegmenter.warm_up()
    stages, cores = cosegmenter.stages, usable_cores()

    def timed(function: Callable[[Any], Any], items: Sequence[Any], workers: int) -> list[Any]:
        start = time.perf_counter()
        results = list(parallel_map(function, items, workers))
        rates.append(f"{len(paths) / (time.perf_counter() - start):.0f}")
        return results

    def batched(function: Callable[[Any], list[Any]], items: Sequence[Any]) -> list[Any]:
        return [row for batch in timed(function, list(chunked(items, stages.batch_size)), 2) for row in batch]

    read = timed(lambda path: (photo := read_photo(path), stages.prepare(photo)), paths, cores)
    described = batched(stages.describe, [prepared for _, prepared in read])
    model = timed(stages.fit, list(chunked(described, cosegmenter.config.relevance.sample)), 1)[0]
    found = batched(stages.segment, [(model, seen) for seen in described])
    results = timed(lambda i: stages.finish(read[i][0], described[i].image, found[i]), range(len(paths)), cores)
    timed(lambda result: encode(result.mask * np.uint8(255)), results, cores)

    pairs = zip(cosegmenter(paths[:8]), Cosegmenter(preset, device="cpu")(paths[:8]), strict=True)
    overlaps = [iou(a.mask, b.mask) for a, b in pairs]
    return [f"{preset} on {stages.devices[0].device_kind}", *rates, f"{np.mean(overlaps):.3f}", f"{min(overlaps):.3f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    speed.add_options(parser, ("fast", "default", "paper-s16"))
    parser.add_argument("--photos", type=int, default=512, help="how many time each stage")
    given = parser.parse_args()
    # The other processes go first, while this one has not yet claimed the accelerator.
    print(speed.compare(given.dataset, given.baseline, given.presets, given.classes), end="\n\n", flush=True)
    root = subfolder(given.dataset, IMAGE_FOLDERS)
    paths = [root / path for path in list_images(root)[: given.photos]]
    rows = [stage_rates(preset, paths) for preset in given.presets]
    print(text_table(["photos/s", *STAGES, "IoU with CPU", "at worst"], rows))


if __name__ == "__main__":
    main()
