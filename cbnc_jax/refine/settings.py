"""Settings of the refiners. Imports no JAX."""

from typing import Literal

from cbnc_jax.settings import Settings, within

RefineMethod = Literal["network", "crf", "grabcut", "none"]


class GrabCutConfig(Settings):
    """GrabCut, on the host.

    Args:
        inside: How far inside the coarse outline a pixel may change, as a share of the side.
        outside: How far outside it.
        iterations: Rounds of fitting the colours and cutting.
    """

    inside: float = within(12 / 256, 0, 1)
    outside: float = within(8 / 256, 0, 1)
    iterations: int = within(1, 1, 100)


class CrfConfig(Settings):
    """A mean-field CRF, on the device.

    Args:
        palette: How many colours describe a photo.
        reach: How far a colour's evidence carries, as a share of the side.
        colour_weight: The weight of colour against the coarse mask.
        smoothness: How strongly neighbours of like colour pull a pixel to their side.
        rounds: How often the colours of object and background are counted anew.
    """

    palette: int = within(40, 2, 256)
    reach: float = within(0.06, 0.02, 1)
    colour_weight: float = within(1.8, 0, 100)
    smoothness: float = within(4.0, 0, 100)
    rounds: int = within(4, 1, 100)


class RefineConfig(Settings):
    """Step 3: fit the outline to the photo.

    Args:
        method: The outline network, a colour CRF, GrabCut, or none to only upsample the coarse mask.
        size: The side of the square on which it works.
    """

    method: RefineMethod = "grabcut"
    size: int = within(256, 32, 1024)
    crf: CrfConfig = CrfConfig()
    grabcut: GrabCutConfig = GrabCutConfig()
