"""Small pictures of what each stage saw."""

from collections.abc import Sequence

import cv2
import numpy as np
from jaxtyping import Float, Shaped

from cbnc_jax.io.pixels import Pixels, box_of, resize

_OUTLINE, _BOX = (255, 214, 10), (64, 224, 255)


def heat_map(values: Float[np.ndarray, "h w"], shape: tuple[int, ...]) -> Pixels:
    """Values from 0 to 1, a block for each patch."""
    colours = cv2.applyColorMap(cv2.convertScaleAbs(values, alpha=255), cv2.COLORMAP_VIRIDIS)[..., ::-1]
    return cv2.resize(colours, shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)


def overlay(pixels: Pixels, soft: Shaped[np.ndarray, "h w"], dimming: int = 4) -> Pixels:
    """The photo, dimmed where the mask is below one half, with the outline drawn."""
    mask = (resize(soft, pixels.shape[:2]) > 0.5).astype(np.uint8)
    picture = pixels // dimming
    cv2.copyTo(pixels, mask, picture)
    outlines, _ = cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    return cv2.drawContours(picture, outlines, -1, _OUTLINE, max(1, max(mask.shape) // 400))


def boxed(pixels: Pixels, box: Float[np.ndarray, "4"]) -> Pixels:
    """`box` is left, top, right and bottom, from 0 to 1."""
    corners = np.rint(box.reshape(2, 2) * pixels.shape[1::-1]).astype(int).tolist()
    return cv2.rectangle(pixels.copy(), corners[0], corners[1], _BOX, 1)


def detail(pixels: Pixels, mask: Shaped[np.ndarray, "h w"]) -> Pixels:
    """The outline, and the box round it."""
    picture, box = overlay(pixels, mask.astype(np.float32)), box_of(mask > 0.5)
    return boxed(picture, np.divide(box, mask.shape[::-1] * 2)) if box else picture


def linked(left: Pixels, right: Pixels, points: Float[np.ndarray, "n 2 2"]) -> Pixels:
    """Side by side, with a line for each pair of points, which are (x, y) from 0 to 1."""
    height = max(len(left), len(right))
    picture = np.hstack([np.pad(side, ((0, height - len(side)), (0, 0), (0, 0))) for side in (left, right)])
    ends = points * [left.shape[1::-1], right.shape[1::-1]] + [(0, 0), (left.shape[1], 0)]
    colours = cv2.applyColorMap(np.arange(256, dtype=np.uint8), cv2.COLORMAP_TURBO).reshape(-1, 3)
    for (start, end), height_share in zip(np.rint(ends).astype(int).tolist(), points[:, 0, 1], strict=True):
        colour = colours[round(30 + 200 * height_share)].tolist()
        cv2.line(picture, start, end, colour, 1, cv2.LINE_AA)
        for point in (start, end):
            cv2.circle(picture, point, 3, colour, -1, cv2.LINE_AA)
    return picture


def sheet(rows: Sequence[Sequence[Pixels]], labels: Sequence[str]) -> Pixels:
    """A grid of equal pictures on white, with a label before each row."""
    lines = []
    for pictures, label in zip(rows, labels, strict=True):
        margin = np.full((len(pictures[0]), 120, 3), 255, np.uint8)
        cv2.putText(margin, label, (6, len(margin) // 2), cv2.FONT_HERSHEY_SIMPLEX, 0.62, (40, 40, 40), 1, cv2.LINE_AA)
        cells = [np.pad(cell, ((2, 2), (2, 2), (0, 0)), constant_values=255) for cell in (margin, *pictures)]
        lines.append(np.hstack(cells))
    return np.vstack(lines)
