"""Small pictures of what each stage saw."""

from collections.abc import Sequence

import cv2
import numpy as np
from jaxtyping import Float, Shaped, UInt8

from cbnc_jax.io.images import resize

Picture = UInt8[np.ndarray, "H W 3"]

_OUTLINE = (255, 214, 10)


def heat_map(values: Float[np.ndarray, "h w"], shape: tuple[int, ...]) -> Picture:
    """Values from 0 to 1, a block for each patch."""
    colours = cv2.applyColorMap(cv2.convertScaleAbs(values, alpha=255), cv2.COLORMAP_VIRIDIS)[..., ::-1]
    return cv2.resize(colours, shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)


def overlay(pixels: Picture, soft: Shaped[np.ndarray, "h w"]) -> Picture:
    """The photo, dimmed where the mask is below one half, with the outline drawn."""
    mask = (resize(soft, pixels.shape[:2]) > 0.5).astype(np.uint8)
    picture = pixels // 4
    cv2.copyTo(pixels, mask, picture)
    outlines, _ = cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    return cv2.drawContours(picture, outlines, -1, _OUTLINE, max(1, max(mask.shape) // 400))


def sheet(rows: Sequence[Sequence[Picture]], labels: Sequence[str]) -> Picture:
    """A grid of equal pictures on white, with a label before each row."""
    lines = []
    for pictures, label in zip(rows, labels, strict=True):
        margin = np.full((len(pictures[0]), 120, 3), 255, np.uint8)
        cv2.putText(margin, label, (6, len(margin) // 2), cv2.FONT_HERSHEY_SIMPLEX, 0.62, (40, 40, 40), 1, cv2.LINE_AA)
        cells = [np.pad(cell, ((2, 2), (2, 2), (0, 0)), constant_values=255) for cell in (margin, *pictures)]
        lines.append(np.hstack(cells))
    return np.vstack(lines)
