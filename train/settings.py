"""Settings that all trainers share. Imports no JAX."""

import dataclasses
import math
from typing import Literal, get_args

from cbnc_jax.settings import require_choice, require_range

Schedule = Literal["steps", "cosine"]


@dataclasses.dataclass(frozen=True)
class LoopConfig:
    """Optimisation, by Adam with decoupled weight decay.

    Args:
        batch_size: Samples a step, over all devices and processes.
        learning_rate: The rate after the warm-up.
        schedule: Multiply the rate by `drop` at each of `drop_at`, or let it fall along a cosine to zero.
        drop_at: Fractions of the run.
        drop: The factor at each of them.
        warm_up: Steps over which the rate rises from zero.
        weight_decay: Of matrices and kernels only.
        seed: Of the new weights, the order of the samples, and their augmentation.
        save_every: Steps between checkpoints.
    """

    batch_size: int = 64
    learning_rate: float = 1e-4
    schedule: Schedule = "steps"
    drop_at: tuple[float, ...] = ()
    drop: float = 0.1
    warm_up: int = 0
    weight_decay: float = 0.0
    seed: int = 0
    save_every: int = 200

    def __post_init__(self) -> None:
        require_range(self, 1, math.inf, "batch_size", "save_every")
        require_range(self, 0, math.inf, "learning_rate", "warm_up", "weight_decay", "drop")
        require_range(self, 0, 2**31 - 1, "seed")
        require_choice("schedule", self.schedule, get_args(Schedule))
