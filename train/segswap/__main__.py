"""Trains a SegSwap matcher on pairs made by pasting segments of one photo into another. Run it again to resume."""

import functools
import sys

from cbnc_jax.cli import run_command
from train.command import train
from train.segswap.settings import SegSwapTraining

run = functools.partial(train, "segswap", __doc__, SegSwapTraining)

if __name__ == "__main__":
    sys.exit(run_command(run, sys.argv[1:]))
