"""From the geometric matcher's evidence to the outline of what is shared.

The evidence spreads a cell or two past a detail, and lights up wherever a few chance matches agree. A score can bear
that, since it weighs each cell by its cosine. A mask cannot.
"""

import cv2
import numpy as np
from jaxtyping import Float
from scipy import ndimage, special

from cbnc_jax.segswap.fields import Flow

# As shares of the pair's best cosine, which is far lower between night and day than between two copies.
_EDGE, _PEAK = 0.6, 0.8
_LEAST_COSINE, _FEWEST_CELLS = 0.3, 4


def outlined(flow: Flow, cosines: Float[np.ndarray, "h w"]) -> Flow:
    """Keeps the cells whose features agree with their match's, in the regions where some agree nearly best."""
    agreement = cv2.GaussianBlur(cosines, (0, 0), 0.7)
    best = agreement.max(initial=0, where=flow.mask > 0.5)
    mask = np.minimum(flow.mask, special.expit(20 * (agreement - max(_EDGE * best, _LEAST_COSINE))))
    regions, _ = ndimage.label(mask > 0.5)
    sizes, peaks = np.bincount(regions.ravel()), np.bincount(regions.ravel(), agreement.ravel() > _PEAK * best)
    kept = (sizes >= _FEWEST_CELLS) & (peaks > 0)
    kept[0] = False
    # With their soft rim, which places the outline between two cells.
    return Flow(mask * ndimage.binary_dilation(kept[regions]), flow.field)
