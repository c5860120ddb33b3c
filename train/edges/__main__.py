"""Trains the `learned` edge detector on BSDS500: a small decoder on a frozen ResNet-18."""

import functools
import sys

from cbnc_jax.cli import run_command
from train.command import train
from train.edges.settings import EdgeTraining

run = functools.partial(train, "edges", __doc__, EdgeTraining)

if __name__ == "__main__":
    sys.exit(run_command(run, sys.argv[1:]))
