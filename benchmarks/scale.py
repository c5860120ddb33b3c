"""Time and memory for one huge group and for many tiny ones, beside groups of the usual size."""

import argparse
import itertools
import tempfile
from pathlib import Path

from benchmarks.processes import link_all, segment
from cbnc_jax.io.collection import list_images
from cbnc_jax.report.tables import text_table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path, help="photos, which are repeated as need be")
    parser.add_argument("--preset", default="default")
    parser.add_argument("--photos", type=int, default=2000)
    given = parser.parse_args()
    if given.photos <= 50:
        parser.error("--photos must be more than the usual group of 50")
    photos = [given.images / path for path in list_images(given.images)]
    with tempfile.TemporaryDirectory() as scratch:

        def arrange(count: int, size: int) -> Path:
            chosen = enumerate(itertools.islice(itertools.cycle(photos), count))
            return link_all(Path(scratch, f"{count}-{size}"), ((f"{n // size}/{n}{p.suffix}", p) for n, p in chosen))

        segment(arrange(10, 10), given.preset)
        costs = {size: segment(arrange(given.photos, size), given.preset) for size in (50, given.photos, 4)}
    rows = [
        [str(size), f"{1000 * seconds / given.photos:.1f}", f"{seconds / costs[50].seconds:.2f}", f"{gigabytes:.2f}"]
        for size, (seconds, gigabytes) in costs.items()
    ]
    print(text_table(["group size", "ms a photo", "ratio", "peak GB"], rows))


if __name__ == "__main__":
    main()
