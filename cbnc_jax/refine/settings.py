"""Settings of the refiners. Imports no JAX."""

import dataclasses
from typing import Literal, get_args

from cbnc_jax.settings import require_choice, require_range

RefineMethod = Literal["crf", "grabcut", "none"]


@dataclasses.dataclass(frozen=True)
class GrabCutConfig:
    """GrabCut, on the host.

    Args:
        inside: How far inside the coarse outline a pixel may change, as a share of the side.
        outside: How far outside it.
        iterations: Rounds of fitting the colours and cutting.
    """

    inside: float = 12 / 256
    outside: float = 8 / 256
    iterations: int = 1

    def __post_init__(self) -> None:
        require_range(self, 0, 1, "inside", "outside")
        require_range(self, 1, 100, "iterations")


@dataclasses.dataclass(frozen=True)
class CrfConfig:
    """A mean-field CRF, on the device.

    Args:
        palette: How many colours describe a photo.
        reach: How far a colour's evidence carries, as a share of the side.
        colour_weight: The weight of colour against the coarse mask.
        smoothness: How strongly neighbours of like colour pull a pixel to their side.
        rounds: How often the colours of object and background are counted anew.
    """

    palette: int = 40
    reach: float = 0.06
    colour_weight: float = 1.8
    smoothness: float = 4.0
    rounds: int = 4

    def __post_init__(self) -> None:
        require_range(self, 2, 256, "palette")
        require_range(self, 0.02, 1, "reach")
        require_range(self, 0, 100, "colour_weight", "smoothness")
        require_range(self, 1, 100, "rounds")


@dataclasses.dataclass(frozen=True)
class RefineConfig:
    """Step 3: fit the outline to the photo.

    Args:
        method: The refiner; none only upsamples the coarse mask.
        size: The side of the square on which it works.
    """

    method: RefineMethod = "grabcut"
    size: int = 256
    crf: CrfConfig = dataclasses.field(default_factory=CrfConfig)
    grabcut: GrabCutConfig = dataclasses.field(default_factory=GrabCutConfig)

    def __post_init__(self) -> None:
        require_choice("method", self.method, get_args(RefineMethod))
        require_range(self, 32, 1024, "size")
