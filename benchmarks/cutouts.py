"""The alpha error of cut-outs, and what they add to a run on photos of 12 megapixels."""

import argparse
import tempfile
from pathlib import Path

import cv2
import numpy as np

from benchmarks.processes import measure
from cbnc_jax.io.collection import list_images
from cbnc_jax.io.images import read_photo
from cbnc_jax.io.pixels import encode, resize
from cbnc_jax.report.tables import text_table
from cbnc_jax.store.files import write_atomically

_SEGMENT = "-m", "cbnc_jax", "segment", "--relevance.absent_below", 0
_PHONE = (3000, 4000)


def alpha_errors(dataset: Path, out: Path, options: list[str]) -> None:
    measure(*_SEGMENT, dataset / "image", "--out", out, "--export", "cutouts", *options)
    errors = []
    for path in list_images(dataset / "alpha"):
        truth, mask = (
            cv2.imread(str(root / path), cv2.IMREAD_GRAYSCALE) for root in (dataset / "alpha", out / "masks")
        )
        alpha = cv2.imread(str(out / "cutouts" / path), cv2.IMREAD_UNCHANGED)[..., 3]
        errors.append([cv2.absdiff(found, truth).mean() / 2.55 for found in (mask, alpha)])
    print("Alpha error: {:.2f}% for the mask, {:.2f}% for the cut-out".format(*np.mean(errors, 0)), flush=True)


def costs(dataset: Path, folder: Path, count: int, options: list[str]) -> None:
    """The photos are enlarged and given a sensor's noise, which is what makes files slow to decode and encode."""
    for path in list_images(dataset / "image")[:count]:
        noise = np.random.default_rng(0).integers(12, size=(*_PHONE, 3), dtype=np.uint8)
        large = cv2.subtract(resize(read_photo(dataset / "image" / path).pixels, _PHONE), noise)
        write_atomically((folder / "photos" / path).with_suffix(".jpg"), encode(large, ".jpg"))
    runs: dict[str, list[str]] = {"warm-up": [], "masks": []}
    runs |= {kind: ["--export", "cutouts", "--cutouts.format", kind] for kind in ("png", "webp")}
    cost = {n: measure(*_SEGMENT, folder / "photos", "--out", folder / n, *own, *options) for n, own in runs.items()}
    del cost["warm-up"]
    rows = [[n, f"{(c.seconds - cost['masks'].seconds) / count:.2f}", f"{c.gigabytes:.2f}"] for n, c in cost.items()]
    print(text_table(["12 MP", "added seconds a photo", "peak GB"], rows))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to `cbnc segment`.")
    parser.add_argument("dataset", type=Path, help="with image/ and alpha/")
    parser.add_argument("--large", type=int, default=6, metavar="N", help="how many large photos")
    given, options = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as scratch:
        alpha_errors(given.dataset, Path(scratch, "out"), options)
        if given.large:
            costs(given.dataset, Path(scratch), given.large, options)


if __name__ == "__main__":
    main()
