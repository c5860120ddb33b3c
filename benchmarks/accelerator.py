"""One short run on a GPU or a TPU: files to files, each stage's rate, agreement with the CPU, and a profile."""

import argparse
import collections
import itertools
import re
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import speed
from benchmarks.processes import link_all, measure
from cbnc_jax.evaluation.folders import IMAGE_FOLDERS, score_folders
from cbnc_jax.evaluation.metrics import iou, summarise
from cbnc_jax.io.collection import list_images, subfolder
from cbnc_jax.report.tables import text_table
from cbnc_jax.runtime.runner import on_host, stream

STAGES = ("read", "backbone", "fit", "cut, outline", "finish")


def large_run(dataset: Path, preset: str, copies: int, *options: str) -> list[str]:
    """Whole process, on that many copies of each group. The steady rate is between the times of two masks."""
    with tempfile.TemporaryDirectory() as name:
        scratch, root = Path(name), subfolder(dataset, IMAGE_FOLDERS)
        images = link_all(scratch / "images", [(str(copy), root) for copy in range(copies)])
        start = time.time()
        cost = measure("-m", "cbnc_jax", "segment", images, "--out", scratch / "out", "--preset", preset, *options)
        times = np.sort([mask.stat().st_ctime for mask in scratch.glob("out/masks/**/*.png")])
        steady = (len(times) * 0.6) / (times[len(times) * 9 // 10] - times[len(times) * 3 // 10])
        jaccard = summarise(score_folders(scratch / f"out/masks/{copies - 1}", dataset)).J
    figures = f"{len(times) / cost.seconds:.0f}", f"{steady:.0f}", f"{times[0] - start:.1f}", f"{jaccard:.1f}"
    return [" ".join([preset, *options]), str(len(times)), *figures]


def stage_rates(preset: str, paths: Sequence[Path]) -> tuple[list[str], str]:
    """Each stage alone in one process, transfers included, then masks against the CPU's. And a profile."""
    from cbnc_jax import Cosegmenter
    from cbnc_jax.coseg.members import Group, Member

    cosegmenter, rates = Cosegmenter(preset), []
    pipeline, groups = cosegmenter.pipeline, [[*own] for _, own in itertools.groupby(paths, lambda path: path.parent)]
    pairs = zip(cosegmenter(groups[0]), Cosegmenter(preset, device="cpu")(groups[0]), strict=True)
    overlaps = [iou(ours.mask, theirs.mask) for ours, theirs in pairs]

    def all_members() -> list[Any]:
        with_group = ((Group(sample=cosegmenter.config.relevance.sample), own) for own in groups)
        return [Member(group, path) for group, own in with_group for path in own]

    profile, members = (
        busiest_kernels(lambda: list(stream(all_members(), *pipeline.segmenting())), len(paths)),
        all_members(),
    )
    for stage in (*pipeline.fitting(), pipeline.devices.stage(pipeline.segment), on_host(pipeline.finish)):
        start = time.perf_counter()
        members = list(stream(members, stage))
        rates.append(f"{len(paths) / (time.perf_counter() - start):.0f}")
    name = f"{preset} on {pipeline.devices.all[0].device_kind}"
    return [name, *rates, f"{np.mean(overlaps):.3f}", f"{min(overlaps):.3f}"], profile


def busiest_kernels(work: Callable[[], object], photos: int) -> str:
    """Microseconds of the device for each photo."""
    import jax

    work()
    with tempfile.TemporaryDirectory() as scratch:
        options = jax.profiler.ProfileOptions()
        options.python_tracer_level = 0
        with jax.profiler.trace(scratch, profiler_options=options):
            work()
        planes = jax.profiler.ProfileData.from_file(str(next(Path(scratch).rglob("*.xplane.pb")))).planes
    lines = (line for plane in planes if "/device:" in plane.name for line in plane.lines)
    busy: dict[str, float] = collections.defaultdict(float)
    for event in (event for line in lines if line.name.startswith(("Stream", "XLA Ops")) for event in line.events):
        busy[re.sub(r"[_.]\d+$", "", event.name)[:60]] += event.duration_ns / 1000 / photos
    rows = [("all", sum(busy.values())), *sorted(busy.items(), key=lambda kernel: -kernel[1])[:12]]
    return text_table(["kernel", "us a photo"], [[name, f"{value:.1f}"] for name, value in rows])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    speed.add_options(parser, ("fast", "default"))
    parser.add_argument("--copies", type=int, default=50, help="of the whole set, for the large run")
    parser.add_argument("--photos", type=int, default=512, help="how many time each stage")
    parser.add_argument("--parts", nargs="+", choices=(parts := ["baseline", "large", "stages"]), default=parts)
    given = parser.parse_args()
    # The other processes go first, while this one has not yet claimed the accelerator.
    if "baseline" in given.parts:
        print(speed.compare(given.dataset, given.baseline, given.presets, given.classes), end="\n\n", flush=True)
    if "large" in given.parts:
        rows = [large_run(given.dataset, preset, given.copies) for preset in given.presets]
        print(text_table(["", "photos", "photos/s", "steady", "first mask, s", "J"], rows), end="\n\n", flush=True)
    if "stages" in given.parts:
        root = subfolder(given.dataset, IMAGE_FOLDERS)
        paths = [root / path for path in list_images(root)[: given.photos]]
        rates, profiles = zip(*(stage_rates(preset, paths) for preset in given.presets), strict=True)
        print(text_table(["photos/s", *STAGES, "IoU with CPU", "at worst"], rates), *profiles, sep="\n\n")


if __name__ == "__main__":
    main()
