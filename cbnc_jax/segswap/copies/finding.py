"""Copies, from keypoints to the test on pixels."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Bool, Float

from cbnc_jax.io.pixels import resize
from cbnc_jax.segswap.copies.alignment import Matrix, Overlay, Points, Region, agreement, carried, nudged, overlay
from cbnc_jax.segswap.copies.guesses import PROJECTIVE_FROM, Guess, guesses
from cbnc_jax.segswap.copies.index import Index
from cbnc_jax.segswap.copies.texture import Texture

GRID = 64
ENOUGH = 80.0  # Wrong guesses reached 44 among unrelated photos, and 79 among the like buildings of one campus.

MUCH = 0.15  # Of an image.
_MARGIN = 20
_MOST_COPIES = 3  # For each try that may fail.
_PROMISING = (1, 5, 15)  # The evidence for which a region is grown once more.


class Copy(NamedTuple):
    """`matrix` takes points of one image, from 0 to 1, to the other's. `regions` are where that holds, in each."""

    matrix: Matrix
    regions: Bool[np.ndarray, f"2 {GRID} {GRID}"]
    evidence: float

    @property
    def reversed(self) -> "Copy":
        return Copy(np.linalg.inv(self.matrix), self.regions[::-1], self.evidence)


def to_pixels(shape: tuple[int, ...]) -> Matrix:
    """From points of 0 to 1."""
    return np.array([[shape[1], 0, -0.5], [0, shape[0], -0.5], [0, 0, 1]])


def copies_in(index: Index, texture: Texture, neighbours: int, tries: int, but: int = -1) -> dict[int, list[Copy]]:
    """By image, the surest first. Each keypoint is matched with its `neighbours`.

    Guesses are tested, the likeliest first, until that many `tries` have failed.
    """
    found: dict[int, list[Copy]] = {}
    textures: Callable[[int], Texture] = functools.lru_cache(4)(index.textures)
    for guess in guesses(index.matches(texture, neighbours, but), _MOST_COPIES * tries):
        column, row = (GRID * (guess.places + 0.5) / texture.grey.shape[::-1]).astype(int).clip(0, GRID - 1).T
        known = np.any([copy.regions[0, row, column] for copy in found.get(guess.image, ())], 0)
        if np.mean(known) >= 0.5:
            continue
        if copy := tested(texture.grey, textures(guess.image).grey, guess):
            found.setdefault(guess.image, []).append(copy)
        elif not (tries := tries - 1):
            break
    return {image: sorted(own, key=lambda copy: -copy.evidence) for image, own in found.items()}


def copies_between(a: Texture, b: Texture) -> list[Copy]:
    return copies_in(Index(lambda _: b, 1), a, neighbours=3, tries=24).get(0, [])


def share(copies: Sequence[Copy], information: Float[np.ndarray, "h w"]) -> float:
    """How much of all that the first image shows the copies cover."""
    covered = np.any([copy.regions[0] for copy in copies], 0)
    return float(np.average(covered, weights=resize(information, covered.shape).clip(0) + 1e-3))


def tested(a: np.ndarray, b: np.ndarray, guess: Guess) -> Copy | None:
    """A region grows from the guess's places, and the matrix is mended as it does."""
    matrix, extent, best, most = guess.matrix, guess.places, None, 0.0
    for number, least in enumerate((*_PROMISING, np.inf), 1):
        if (both := overlay(a, b, matrix, extent, number * _MARGIN)) is None:
            break
        region, evidence = agreement(both, guess.places)
        if evidence > most:
            best = matrix, both, region
        has_grown, most = evidence > 1.1 * most, max(most, evidence)
        if not has_grown or evidence < least:
            break
        extent = corners(region, both.frames[0])
        if len(guess.places) < PROJECTIVE_FROM:
            matrix = nudged(both, region)
    if best is None or most < ENOUGH / 2:
        return None
    matrix, both, region = best
    regions = np.stack([on_grid(region, both, end, image.shape) for end, image in enumerate((a, b))])
    # Chance has few ways to match much of an image, such as a cropped query, so half as much evidence will do.
    if not regions.any((1, 2)).all() or (most < ENOUGH and regions[0].mean() < MUCH):
        return None
    return Copy(np.linalg.inv(to_pixels(b.shape)) @ matrix @ to_pixels(a.shape), regions, most)


def corners(region: Region, frame: Matrix) -> Points:
    left, top, width, height = cv2.boundingRect(region.view(np.uint8))
    return carried(np.array([(left, top), (left + width, top + height)]) - 0.5, frame)


def on_grid(region: Region, both: Overlay, end: int, shape: tuple[int, ...]) -> Region:
    to_grid = to_pixels((GRID, GRID)) @ np.linalg.inv(to_pixels(shape)) @ both.frames[end]
    return cv2.warpPerspective(region * np.uint8(255), to_grid, (GRID, GRID)) > 127
