"""What the host alone allows: files to files with device stages that cost nothing, beside a bare loop."""

import argparse
import functools
import itertools
import os
import resource
import shutil
import tempfile
import threading
import time
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from cbnc_jax.batch.scenes import demo_scenes
from cbnc_jax.batch.segment import SegmentOptions, segment_folder
from cbnc_jax.coseg.class_model import ClassModel
from cbnc_jax.coseg.deferred import Deferred
from cbnc_jax.coseg.members import Group, Member
from cbnc_jax.coseg.pipeline import Pipeline
from cbnc_jax.coseg.settings import PRESETS, CosegConfig
from cbnc_jax.io.collection import list_images
from cbnc_jax.io.images import read_photo
from cbnc_jax.io.pixels import encode, fit_inside
from cbnc_jax.report.tables import text_table
from cbnc_jax.runtime import tuning
from cbnc_jax.runtime.folder_run import Destination
from cbnc_jax.runtime.programs import Devices, fetched
from cbnc_jax.runtime.runner import parallel_map

SIZES = {"375px": (375, 20_000), "12MP": (4000, 200), "tiny": (24, 200_000)}  # The longer side, and how many.
_GROUP, _DISTINCT = 50, 50


class Idle(Pipeline):
    """Every photo gets the features, the model and the segmentation of one real scene, in an accelerator's batches."""

    def __init__(self, config: CosegConfig) -> None:
        super().__init__(config, "cpu")
        self.read(member := Member(Group(), demo_scenes()[0].pixels))
        super().describe([member])
        self._features, self._fitted = fetched(member.features), super().fit([member])
        member.group.model = self._fitted
        self._found = super().segment([member])[0].found
        self.devices = Devices(self.devices.all[:1], 32)

    def describe(self, members: list[Member]) -> list[Member]:
        for member in members:
            member.inputs, member.features = {}, self._features
        return members

    def fit(self, members: Sequence[Member]) -> ClassModel:
        return self._fitted

    def segment(self, members: list[Member]) -> list[Member]:
        for member in members:
            member.found = self._found
        return members


class WithIdleDevice(Deferred):
    @functools.cached_property
    def pipeline(self) -> Pipeline:
        return Idle(self.config)


def bare_loop(files: Sequence[Path], out: Path, config: CosegConfig) -> float:
    """Seconds to decode each photo, resize it for the network, and write a mask of its size, on all cores."""
    disc = cv2.circle(np.zeros((64, 64), np.uint8), (32, 32), 20, 255, cv2.FILLED)

    def one(number: int) -> None:
        pixels = cv2.imread(str(files[number]))
        cv2.resize(pixels, (config.class_features.size,) * 2, interpolation=cv2.INTER_AREA)
        cv2.imwrite(f"{out}/{number}.png", cv2.resize(disc, pixels.shape[1::-1], interpolation=cv2.INTER_NEAREST))

    out.mkdir()
    start = time.perf_counter()
    list(parallel_map(one, range(len(files))))
    return time.perf_counter() - start


def arrange(photos: Sequence[Path], side: int, count: int, folder: Path) -> list[Path]:
    """Links to a few photos of that size."""
    (folder / "photos").mkdir(parents=True)
    for number, photo in enumerate(photos):
        pixels = fit_inside(read_photo(photo).pixels, side)
        noise = np.random.default_rng(0).integers(12 if side > 1000 else 1, size=pixels.shape, dtype=np.uint8)
        (folder / f"{number}.jpg").write_bytes(encode(cv2.subtract(pixels, noise), ".jpg"))
    files = [folder / f"photos/{number // _GROUP}/{number}.jpg" for number in range(count)]
    for file, number in zip(files, itertools.cycle(range(len(photos)))):
        file.parent.mkdir(exist_ok=True)
        os.link(folder / f"{number}.jpg", file)
    return files


def measure(method: Deferred, photos: Sequence[Path], side: int, count: int, workers: int, folder: Path) -> list[str]:
    """The runner's time includes listing, starting its workers, and the report."""
    files, out, first = arrange(photos, side, count, folder), folder / "out", list[float]()

    def watch() -> None:
        while not (out / "masks").exists():
            time.sleep(0.01)
        first.append(time.perf_counter())

    bare = bare_loop(files, folder / "bare", method.config)
    threading.Thread(target=watch, daemon=True).start()
    start, busy = time.perf_counter(), time.process_time()
    segment_folder(folder / "photos", Destination(out), method, SegmentOptions(workers=workers))
    end, busy = time.perf_counter(), time.process_time() - busy
    inodes = sum(len(folders) + len(names) for _, folders, names in os.walk(out))
    shutil.rmtree(folder)
    rates = f"{count / bare:.0f}", f"{count / (end - start):.0f}", f"{(end - start) / bare:.2f}"
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    return [*rates, f"{first[0] - start:.1f}", f"{1000 * busy / count:.2f}", f"{peak:.2f}", f"{inodes / count:.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path)
    parser.add_argument("--preset", default="default")
    parser.add_argument("--sizes", nargs="+", choices=list(SIZES), default=list(SIZES))
    parser.add_argument("--workers", type=int, nargs="+", default=[1])
    parser.add_argument("--scale", type=float, default=1, help="times the usual number of photos")
    given = parser.parse_args()
    tuning.keep_freed_memory()
    tuning.collect_seldom()
    tuning.keep_traces()
    method, paths = WithIdleDevice(PRESETS[given.preset]), list_images(given.images)
    method.pipeline.load()
    photos, rows = [given.images / path for path in paths[:: max(1, len(paths) // _DISTINCT)]], []
    for size, workers in itertools.product(given.sizes, given.workers):
        side, count = SIZES[size][0], round(given.scale * SIZES[size][1])
        with tempfile.TemporaryDirectory() as scratch:
            cells = measure(method, photos, side, count, workers, Path(scratch, "set"))
        rows.append([f"{count} x {size}", str(workers), *cells])
    header = [
        "workers",
        "bare/s",
        "runner/s",
        "time ratio",
        "first mask, s",
        "leader's ms",
        "peak GB",
        "inodes a photo",
    ]
    print(text_table(["", *header], rows))


if __name__ == "__main__":
    main()
