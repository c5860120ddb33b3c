"""From photos in class folders to a tested sketch classifier: co-segment, detect edges, mask them, train on rBTEs.

Run the same command again to resume. Masks and edge maps are redone only where their inputs have changed.
"""

import sys

from cbnc_jax.cli import run_command
from train.command import parse, run_folder
from train.sketch_settings import SketchTraining


def run(arguments: list[str]) -> int:
    config, given = parse("sketch", __doc__, SketchTraining, arguments)
    with run_folder(given, "a sketch classifier's training") as (folder, cluster):
        from train.sketch_run import train_sketch

        return int(bool(train_sketch(config, folder, cluster)))


if __name__ == "__main__":
    sys.exit(run_command(run, sys.argv[1:]))
