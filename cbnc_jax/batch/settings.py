"""Settings of a batch that do not change its masks. Imports no JAX."""

import dataclasses
from typing import Literal

from cbnc_jax.errors import UsageError

Export = Literal["cutouts", "crops", "overlays", "soft", "boxes", "labels", "coco"]

OUTPUT_FOLDERS = ("masks", "report", "cutouts", "crops", "overlays", "soft", "labels", "edges", "clusters")


@dataclasses.dataclass(frozen=True)
class ClusterConfig:
    """Several machines, which share the input and output folders.

    Args:
        detect: Join the SLURM job or TPU pod that JAX detects.
        coordinator: HOST:PORT of process 0, where JAX detects nothing.
        processes: How many processes take part.
        process: The number of this one, from 0.
    """

    detect: bool = False
    coordinator: str | None = None
    processes: int | None = None
    process: int | None = None

    def __post_init__(self) -> None:
        if self.coordinator is None and not self.detect and (self.processes, self.process) != (None, None):
            raise UsageError("--cluster.coordinator is missing; give the HOST:PORT of process 0")
        if self.coordinator is not None and not self.coordinator.rpartition(":")[2].isdigit():
            raise UsageError(f"--cluster.coordinator {self.coordinator}: has no port; give HOST:PORT")
        if self.processes is not None and self.process is not None and not 0 <= self.process < self.processes:
            raise UsageError(f"--cluster.process {self.process}: must be from 0 to {self.processes - 1}")
