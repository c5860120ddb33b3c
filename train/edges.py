"""Trains the `learned` edge detector on BSDS500: a small decoder on a frozen ResNet-18."""

import dataclasses
import math
import sys

from cbnc_jax.cli import run_command
from cbnc_jax.errors import UsageError
from cbnc_jax.features.settings import Precision
from cbnc_jax.settings import require_range
from train.command import parse, run_folder
from train.settings import LoopConfig


@dataclasses.dataclass(frozen=True)
class EdgeTraining:
    """An edge detector's training.

    Args:
        data: BSDS500's folder that holds images/ and groundTruth/.
        splits: The splits to train on.
        crop: The side of a training crop.
        steps: How many batches to train on.
        precision: What matrix products read.
    """

    data: str | None = None
    splits: tuple[str, ...] = ("train", "val")
    crop: int = 192
    steps: int = 2500
    precision: Precision = "bfloat16"
    loop: LoopConfig = LoopConfig(batch_size=8, learning_rate=4e-3, schedule="cosine", warm_up=50, weight_decay=0.02)

    def __post_init__(self) -> None:
        require_range(self, 1, math.inf, "steps")
        if self.crop < 32 or self.crop % 2:
            raise UsageError(f"crop is {self.crop}; it must be even, and 32 or more")


def run(arguments: list[str]) -> int:
    config, given = parse("edges", __doc__, EdgeTraining, arguments)
    if config.data is None:
        raise UsageError("--data is missing; give BSDS500's folder that holds images/ and groundTruth/")
    with run_folder(given, "an edge detector's training") as (folder, cluster):
        from train.edges_run import train_edges

        train_edges(config, folder, cluster)
    return 0


if __name__ == "__main__":
    sys.exit(run_command(run, sys.argv[1:]))
