"""The settings of `python -m train.edges`. Imports no JAX."""

from cbnc_jax.errors import UsageError
from cbnc_jax.features.settings import AnyPrecision
from cbnc_jax.settings import Settings, within
from train.settings import LoopConfig


class EdgeTraining(Settings):
    """An edge detector's training.

    Args:
        data: BSDS500's folder that holds images/ and groundTruth/.
        splits: The splits to train on.
        crop: The side of a training crop.
        steps: How many batches to train on.
        precision: What matrix products read; auto is the faster on this machine.
    """

    data: str | None = None
    splits: tuple[str, ...] = ("train", "val")
    crop: int = 192
    steps: int = within(2500, 1)
    precision: AnyPrecision = "auto"
    loop: LoopConfig = LoopConfig(batch_size=8, learning_rate=4e-3, schedule="cosine", warm_up=50, weight_decay=0.02)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.crop < 32 or self.crop % 2:
            raise UsageError(f"crop is {self.crop}; it must be even, and 32 or more")
