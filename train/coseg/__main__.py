"""Trains the patch heads and the outline network of the presets `fast`, `default` and `best`, with no true mask."""

import functools
import sys

from cbnc_jax.cli import run_command
from train.command import train
from train.coseg.settings import CosegTraining

run = functools.partial(train, "coseg", __doc__, CosegTraining)

if __name__ == "__main__":
    sys.exit(run_command(run, sys.argv[1:]))
