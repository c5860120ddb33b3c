"""From photos in class folders to a tested sketch classifier: co-segment, detect edges, mask them, train on rBTEs.

Run the same command again to resume. Masks and edge maps are redone only where their inputs have changed.
"""

import functools
import sys

from cbnc_jax.cli import run_command
from train.command import train
from train.sketch.settings import SketchTraining

run = functools.partial(train, "sketch", __doc__, SketchTraining)

if __name__ == "__main__":
    sys.exit(run_command(run, sys.argv[1:]))
