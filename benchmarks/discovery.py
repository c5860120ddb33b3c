"""`cbnc discover` on the Oxford affine scenes among 100 unrelated photos, all under shuffled names.

python -m benchmarks.discovery OXFORD OTHERS [OPTIONS OF cbnc discover]

A scene is found if one of the top 10 clusters holds five or more of its six images and nothing else.
"""

import json
import random
import sys
import tempfile
from pathlib import Path

from benchmarks.processes import link_all, measure
from cbnc_jax.io.collection import list_images

OUTLIERS, TOP = 100, 10


def main(oxford: str, others: str, *options: str) -> None:
    rng = random.Random(0)
    images = [(file.parent.name, file) for file in sorted(Path(oxford).glob("*/img*"))]
    images += [("outlier", Path(others) / name) for name in rng.sample(list_images(Path(others)), OUTLIERS)]
    rng.shuffle(images)
    with tempfile.TemporaryDirectory() as scratch:
        folder, out = Path(scratch) / "images", Path(scratch) / "out"
        link_all(folder, ((f"{number}{file.suffix}", file) for number, (_, file) in enumerate(images)))
        seconds, memory = measure("-m", "cbnc_jax", "discover", folder, "--out", out, *options)
        clusters = [json.loads(line) for line in (out / "clusters.jsonl").read_text().splitlines()]
    found = set()
    for cluster in clusters[:TOP]:
        scenes = [images[int(Path(image["path"]).stem)][0] for image in cluster["images"]]
        print(f"{cluster['rank']:2} {cluster['energy']:6.1f} {' '.join(scenes)}")
        if len(scenes) >= 5 and len(set(scenes)) == 1:
            found |= set(scenes) - {"outlier"}
    print(
        f"{len(found)} scenes found; {len(clusters)} clusters; {len(images)} images; {seconds:.0f} s; {memory:.2f} GB"
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
