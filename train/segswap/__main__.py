"""Trains a SegSwap matcher on pairs made by pasting segments of one photo into another. Run it again to resume."""

import sys

from cbnc_jax.cli import run_command
from train.command import train
from train.segswap.settings import SegSwapTraining

if __name__ == "__main__":
    sys.exit(run_command(lambda arguments: train("segswap", __doc__, SegSwapTraining, arguments), sys.argv[1:]))
