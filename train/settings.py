"""Settings that all trainers share. Imports no JAX."""

from typing import Literal

from cbnc_jax.settings import Settings, within

Schedule = Literal["steps", "cosine"]


class LoopConfig(Settings):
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

    batch_size: int = within(64, 1)
    learning_rate: float = within(1e-4, 0)
    schedule: Schedule = "steps"
    drop_at: tuple[float, ...] = ()
    drop: float = within(0.1, 0)
    warm_up: int = within(0, 0)
    weight_decay: float = within(0.0, 0)
    seed: int = within(0, 0, 2**31 - 1)
    save_every: int = within(200, 1)
