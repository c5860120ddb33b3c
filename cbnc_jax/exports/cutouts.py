"""The object alone: on transparency or on a colour, at the photo's size or cropped."""

from typing import Literal

import cv2
import numpy as np
from jaxtyping import UInt8

from cbnc_jax.exports import CutoutConfig
from cbnc_jax.io.images import Photo
from cbnc_jax.io.masks import Grey
from cbnc_jax.refine.matting import matted

Origin = Literal["model", "marks", "user"]


def cutout(photo: Photo, mask: Grey, config: CutoutConfig, origin: Origin = "model") -> UInt8[np.ndarray, "H W c"]:
    """A mask that the user drew is the alpha as it stands, and one that follows marks changes only at its edge."""
    colours, alpha = (photo.pixels, mask) if origin == "user" else matted(photo.pixels, mask, origin == "model")
    if photo.transparent is not None:  # Its own colours are already free of any background.
        own, is_clear = photo.transparent[..., :3], photo.transparent[..., 3:] < 255
        colours, alpha = np.where(is_clear, own, colours), np.minimum(alpha, photo.transparent[..., 3])
    # The background is wiped, not just hidden: a cut-out that is shared must not carry it.
    rgba = cv2.insertChannel(alpha, cv2.cvtColor(cv2.copyTo(colours, alpha), cv2.COLOR_RGB2RGBA), 3)
    if config.margin is not None and alpha.any():
        left, top, width, height = cv2.boundingRect(alpha)
        margins = [round(config.margin * max(width, height))] * 4
        rgba = cv2.copyMakeBorder(rgba[top : top + height, left : left + width], *margins, cv2.BORDER_CONSTANT)
    if config.colour is None:
        return rgba
    shown, alpha = cv2.cvtColor(rgba, cv2.COLOR_RGBA2RGB), cv2.merge([cv2.extractChannel(rgba, 3)] * 3)
    behind = cv2.multiply(~alpha, (*config.colour, 0), scale=1 / 255)
    return cv2.add(cv2.multiply(shown, alpha, scale=1 / 255), behind)
