"""Trains a SegSwap matcher on pairs made by pasting segments of one photo into another. Run it again to resume."""

import sys

from cbnc_jax.cli import run_command
from cbnc_jax.errors import UsageError
from train.command import parse, run_folder
from train.segswap_settings import SegSwapTraining


def run(arguments: list[str]) -> int:
    config, given = parse("segswap", __doc__, SegSwapTraining, arguments)
    if config.data is None:
        raise UsageError("--data is missing; give a folder of photos")
    with run_folder(given, "a matcher's training") as (folder, cluster):
        from train.segswap_run import train_matcher

        train_matcher(config, folder, cluster)
    return 0


if __name__ == "__main__":
    sys.exit(run_command(run, sys.argv[1:]))
