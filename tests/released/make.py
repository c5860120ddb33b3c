"""Makes 0.1.0.tar.xz: what release 0.1.0 stores, on tiny inputs, and its manual.

Run it in an empty folder, with a checkout of that release: python make.py CHECKOUT
"""

import os
import re
import runpy
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import cv2

tiny = runpy.run_path(Path(__file__).parents[1] / "tiny.py")
MATCH = " ".join(map(str, tiny["match_options"]("./vit")))
SKETCH = (
    "--photos [photos] --sketches [photos] --segment.preset fast --edges.detectors [gradient,regions,lines] "
    "--edges.size 32 --network.backbone ./vit --network.size 32 "
    "--epochs 6 --loop.batch_size 4 --loop.learning_rate 0.01"
)
COMMANDS = [
    "cbnc_jax segment photos --out masks --preset fast --relevance.absent_below 0 --export cutouts coco labels",
    "cbnc_jax fit photos --out models.safetensors --preset fast",
    "cbnc_jax segment photos --out applied --class-model models.safetensors",
    "cbnc_jax edges photos --out edges --masks masks --detectors [gradient,regions,lines] --size 32",
    "cbnc_jax lost photos --out lost --coarse",
    f"cbnc_jax match photos/a/0.png photos/a/1.png --out match {MATCH}",
    f"cbnc_jax retrieve photos/a photos --out found.jsonl {MATCH}",
    f"cbnc_jax discover photos --out clusters {MATCH}",
    f"train.sketch --out sketch {SKETCH}",
    f"train.segswap --out segswap --data photos --masks masks {MATCH} --pairs.count 4 --steps 2 --network.width 8 "
    "--network.layers [cross] --loop.batch_size 2 --loss.negatives 1",
    "cbnc_jax match photos/a/0.png photos/a/1.png --out trained-match --matcher segswap",
    "tests.train.toy toy 15",
]
LEFT_OUT = re.compile(r"events\.out|/(match|preview)\.png")  # The first name the host, and the others are large.


def main(checkout):
    def run(command):
        environment = os.environ | {"PYTHONPATH": str(checkout)}
        return subprocess.run(
            [sys.executable, "-m", *command.split()], env=environment, check=True, stdout=subprocess.PIPE
        )

    tiny["save_vit"](Path("vit"))
    for number in range(6):
        (folder := Path("photos", "ab"[number // 3])).mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(folder / f"{number}.png"), tiny["photo"](number)[..., :: 1 if number > 2 else -1])
    for command in COMMANDS:
        run(command)
    Path("classified.jsonl").write_bytes(run("cbnc_jax classify photos --checkpoint sketch --json").stdout)
    shutil.copytree(checkout / "docs", "manual", ignore=shutil.ignore_patterns("*.png", "benchmarks.md", "method.md"))
    shutil.copy(checkout / "README.md", "manual")
    with tarfile.open(Path(__file__).with_name("0.1.0.tar.xz"), "w:xz") as archive:
        for path in sorted(Path().iterdir()):
            archive.add(path, filter=lambda entry: None if LEFT_OUT.search(entry.name) else entry)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
