"""The parts of a search: its queries and answers, a shortlist by global descriptor, and a query's crop."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int, UInt8

from cbnc_jax.errors import ImageError
from cbnc_jax.segswap.fields import patch_centres

Box = tuple[float, float, float, float]  # Left, top, right and bottom, in pixels.

_CONTEXT = 10  # The paper shows a 64-pixel box in a 640-pixel crop.
_QUERIES_AT_ONCE = 256


class Query(NamedTuple):
    """`name` is how results refer to it."""

    name: str
    file: Path
    box: Box | None = None


class Hit(NamedTuple):
    """`path` is relative to the database. Only a query's first few hits keep the soft `mask` of what it shares."""

    path: str
    score: float
    mask: Float[np.ndarray, "h w"] | None = None
    box: Box | None = None
    box_score: float | None = None


class Answer(NamedTuple):
    query: Query
    hits: list[Hit]
    shortlist: list[str]
    error: str | None = None


class Framed(NamedTuple):
    """A crop round a box, and the patches of the crop that the box covers."""

    pixels: UInt8[np.ndarray, "H W 3"]
    region: Float[np.ndarray, "h w"]


def nearest(
    queries: Float[np.ndarray, "q s"], database: Float[np.ndarray, "n s"], count: int
) -> Int[np.ndarray, "q k"]:
    """For each query, the rows of the database with the largest cosine, best first."""
    count, found = min(count, len(database)), []
    for start in range(0, len(queries), _QUERIES_AT_ONCE):
        distances = -queries[start : start + _QUERIES_AT_ONCE] @ database.T
        best = np.argpartition(distances, count - 1)[:, :count]
        found.append(np.take_along_axis(best, np.take_along_axis(distances, best, 1).argsort(1), 1))
    return np.concatenate(found)


def inside_image(box: Box, shape: tuple[int, ...]) -> Box:
    """Clipped to the image, since boxes drawn by hand often overshoot."""
    left, top, right, bottom = np.clip(box, 0, [shape[1], shape[0]] * 2).tolist()
    if not (right - left >= 1 and bottom - top >= 1):
        raise ImageError(f"the box {list(box)} is empty in {shape[1]} x {shape[0]} pixels; give left top right bottom")
    return left, top, right, bottom


def window(centre: np.ndarray, sides: np.ndarray, shape: tuple[int, ...]) -> tuple[int, int, int, int]:
    """A box of whole pixels about `centre`, moved and if need be shrunk to lie inside the image."""
    sides = np.clip(np.ceil(sides), 1, shape[1::-1])
    corner = np.clip(np.rint(centre - sides / 2), 0, shape[1::-1] - sides)
    left, top, right, bottom = np.concatenate([corner, corner + sides]).astype(int).tolist()
    return left, top, right, bottom


def frame_query(pixels: UInt8[np.ndarray, "H W 3"], box: Box, grid: int) -> Framed:
    """The region has a patch of margin."""
    low, high = np.reshape(box, (2, 2))
    left, top, right, bottom = window((low + high) / 2, np.full(2, _CONTEXT * (high - low).max()), pixels.shape)
    sides = np.array([right - left, bottom - top])
    centres = patch_centres(grid, grid) * sides + (left, top)
    region = np.all((centres >= low - sides / grid) & (centres <= high + sides / grid), -1)
    return Framed(pixels[top:bottom, left:right], region.astype(np.float32))
