"""One short run on a GPU or a TPU: files to files beside the baseline, each stage's rate, agreement with the CPU."""

import argparse
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import speed
from cbnc_jax.evaluation.folders import IMAGE_FOLDERS
from cbnc_jax.evaluation.metrics import iou
from cbnc_jax.io.collection import list_images, subfolder
from cbnc_jax.io.pixels import encode
from cbnc_jax.report.tables import text_table
from cbnc_jax.runtime.runner import on_host, stream

STAGES = ("read", "networks", "fit", "cut, CRF", "finish", "encode")


def stage_rates(preset: str, paths: Sequence[Path]) -> list[str]:
    """Each stage alone, transfers included; then the masks of eight photos against the CPU's."""
    from cbnc_jax import Cosegmenter
    from cbnc_jax.coseg.members import Group, Member

    cosegmenter, rates = Cosegmenter(preset), []
    pipeline, group = cosegmenter.pipeline, Group(sample=cosegmenter.config.relevance.sample)
    pipeline.warm_up()
    members: list[Any] = [Member(group, path) for path in paths]
    encoding = on_host(lambda member: encode(member.result.mask * np.uint8(255)))
    for stage in (*pipeline.fitting(), pipeline.devices.stage(pipeline.segment), on_host(pipeline.finish), encoding):
        start = time.perf_counter()
        members = list(stream(members, stage))
        rates.append(f"{len(paths) / (time.perf_counter() - start):.0f}")

    pairs = zip(cosegmenter(paths[:8]), Cosegmenter(preset, device="cpu")(paths[:8]), strict=True)
    overlaps = [iou(a.mask, b.mask) for a, b in pairs]
    return [
        f"{preset} on {pipeline.devices.all[0].device_kind}",
        *rates,
        f"{np.mean(overlaps):.3f}",
        f"{min(overlaps):.3f}",
    ]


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
