"""What co-segmentation returns for one photo."""

import dataclasses
import functools
from typing import Literal

import numpy as np
from jaxtyping import Bool, Float

from cbnc_jax.errors import ImageError
from cbnc_jax.refine.enlarge import enlarge

Status = Literal["ok", "absent", "failed"]


def _nothing() -> np.ndarray:
    return np.zeros((1, 1), np.float32)


@dataclasses.dataclass(frozen=True, eq=False)
class Result:
    """The masks are made when first asked for, so a list of results stays small however large the photos.

    Attributes:
        status: `absent` comes with an empty mask, and `failed` with an `error` and no mask.
        shape: Height and width of the photo as displayed.
        presence: From 0 to 1: how surely the group's object is there.
        residual: Of the cut's solver.
        relevance: Step 1, on the grid of the class features.
        seeds: What biased the cut.
        coarse: Step 2, from 0 to 1, with the outline at one half.
        refined: Step 3, likewise, before it is enlarged.
    """

    status: Status
    shape: tuple[int, int] = (0, 0)
    presence: float = 0.0
    residual: float = 0.0
    error: str | None = None
    relevance: Float[np.ndarray, "r c"] = dataclasses.field(default_factory=_nothing, repr=False)
    seeds: Float[np.ndarray, "h w"] = dataclasses.field(default_factory=_nothing, repr=False)
    coarse: Float[np.ndarray, "h w"] = dataclasses.field(default_factory=_nothing, repr=False)
    refined: Float[np.ndarray, "rows columns"] = dataclasses.field(default_factory=_nothing, repr=False)

    @functools.cached_property
    def mask(self) -> Bool[np.ndarray, "H W"]:
        return self.grey_mask() > 127

    @functools.cached_property
    def soft_mask(self) -> Float[np.ndarray, "H W"]:
        """From 0 to 1; `mask` is where it exceeds one half."""
        return self.grey_mask() / np.float32(255)

    @property
    def certainty(self) -> float:
        """From 0 to 1: the presence, times how little of the coarse mask lies near its threshold."""
        return self.presence * int(np.sum(self.coarse > 0.7)) / max(int(np.sum(self.coarse > 0.3)), 1)

    def grey_mask(self) -> np.ndarray:
        """`soft_mask` as bytes, from 0 to 255."""
        if self.status == "failed":
            raise ImageError(f"this photo has no mask: {self.error}")
        return enlarge(self.refined, self.shape)
