"""The paper's way to a box: the query's features slide over a crop of the image, at five scales."""

from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Float
from numpy.lib.stride_tricks import sliding_window_view

from cbnc_jax.features.descriptors import Describer
from cbnc_jax.io.images import Photo
from cbnc_jax.io.pixels import Pixels
from cbnc_jax.segswap.fields import Flow
from cbnc_jax.segswap.retrieval.queries import Box, window

TARGET_PIXELS = 1_500_000  # Half of its side still fills the finest grid.
_BOX_PATCHES = 8
_GRIDS = (10, 14, 20, 28, 40)  # The paper's 160 to 640 pixels, in patches.


class Template(NamedTuple):
    """The query's box in whole patches, and its exact width and height in patches."""

    patches: Float[np.ndarray, "h w d"]
    extent: Float[np.ndarray, "2"]


def make_template(describer: Describer, pixels: Pixels, box: Box) -> Template:
    low, high = np.reshape(box, (2, 2))
    extent = _BOX_PATCHES * (high - low) / (high - low).max()
    columns, rows = np.maximum(np.rint(extent), 1).astype(int)
    patch, grid = (high - low).max() / _BOX_PATCHES, _GRIDS[0]
    left, top = (grid - columns) // 2, (grid - rows) // 2
    corner = np.rint((low + high) / 2 - patch * np.array([left + columns / 2, top + rows / 2]))
    side = max(1, round(grid * patch))
    shift = np.column_stack([np.eye(2), -corner])
    (seen,) = describer([cv2.warpAffine(pixels, shift, (side, side), borderMode=cv2.BORDER_REFLECT)], grid)
    return Template(seen.cells[top : top + rows, left : left + columns].astype(np.float32), extent)


def detect(
    describer: Describer, template: Template, target: Photo, flow: Flow, weight: Float[np.ndarray, "h w"]
) -> tuple[Box, float]:
    """The best box in `target`, and its mean cosine. `flow` leads there from the query, whose box is `weight`.

    The matches say roughly where. The query's features then slide over a crop there, at five scales.
    """
    pixels = target.pixels
    weights = (weight * (flow.mask + 1e-3) + 1e-9).ravel()
    points = flow.field.reshape(-1, 2).clip(0, 1) * pixels.shape[1::-1]
    centre = np.average(points, 0, weights)
    # The paper crops half of the image, which cannot hold a large detail. A box is 3.5 deviations wide.
    spread = np.sqrt(np.average((points - centre) ** 2, 0, weights)).max()
    left, top, right, bottom = window(centre, np.full(2, max(max(pixels.shape[:2]) / 2, 6 * spread)), pixels.shape)
    found = []
    for grid in _GRIDS:
        (seen,) = describer([pixels[top:bottom, left:right]], grid)
        views = sliding_window_view(seen.cells.astype(np.float32), template.patches.shape)[:, :, 0]
        cosines = np.einsum("yxhwd,hwd->yx", views, template.patches) / template.patches[..., 0].size
        place = np.array(np.unravel_index(cosines.argmax(), cosines.shape)) + np.divide(template.patches.shape[:2], 2)
        corners = (place[::-1] + np.outer([-0.5, 0.5], template.extent)) / grid * (right - left, bottom - top)
        box = np.clip(np.add(corners, (left, top)) / pixels.shape[1::-1], 0, 1) * target.shape[::-1]
        found.append((tuple(box.ravel().tolist()), float(cosines.max())))
    return max(found, key=lambda candidate: candidate[1])
